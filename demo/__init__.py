"""`make demo`: a tour of rivet on a throw-away server, with local stand-ins for the cloud services."""
