/*
 * state.h
 *		The notes that sources and sinks keep in the catalog: JSON objects whose values are strings.
 */
#ifndef RIVET_STATE_H
#define RIVET_STATE_H

/* NULL if the state is NULL, or lacks the key. */
extern char *state_get(const char *state, const char *key);

/* The state, which may be NULL, with one key added or replaced; a NULL value removes the key. */
extern char *state_put(const char *state, const char *key, const char *value);

#endif
