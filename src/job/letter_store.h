/*
 * letter_store.h
 *		The rows of rivet.dead_letters, which change only in the transaction that moves a bookmark.
 */
#ifndef RIVET_LETTER_STORE_H
#define RIVET_LETTER_STORE_H

#include "job/job.h"
#include "row/letters.h"

extern void letter_store_load(const Route *route, Letters *letters);

/* `changes` is from letters_finish().  With an intent, which is stored by then, they wait for it.
 */
extern void letter_store_save(const Route *route, const char *changes, bool has_intent);

/* The route's intent has succeeded. */
extern void letter_store_settle(const Route *route);

/* Of one source table or key, or of all where those are NULL.  Returns how many there were. */
extern int64 letter_store_discard(const char *job, const char *source_table, const char *key);

#endif
