"""Races rivet against other tools, on the same rows and the same local servers."""
