/*
 * letters.h
 *		The dead letters of one source table and one target, as a read changes them.
 *
 * A key has at most one letter, which is about its latest version.  Most bad rows are found while
 * the sink's write() has them, through row_reject_value().  A sink that learns of one only later
 * takes a ticket for each row that it passes on, and hands the ticket back with the refusal.
 */
#ifndef RIVET_LETTERS_H
#define RIVET_LETTERS_H

#include "lib/stringinfo.h"

#include "row/row.h"

typedef struct Letters Letters;

typedef struct Letter
{
	const char **key; /* the text of each of the key's values, or NULL */
	const char *key_json;
	bool is_delete;

	bool is_stored;	 /* the catalog has a letter for this key */
	bool stands;	 /* the key is to have one after the commit */
	bool is_awaited; /* a retry is to send the key's row, and the read has not come across it */
	char *news;		 /* members of a JSON object, if this read wrote the letter */
	int64 ticket;	 /* the last that had been taken by then */
} Letter;

/* `schema` is the source's, in the types that the sink gets.  A `limit` of 0 allows no new one. */
extern Letters *letters_create(const RowSchema *schema, const char *target, int limit);

/* Before the read: a letter in the catalog.  `key_json` is NULL for a row without a key. */
extern void letters_restore(Letters *letters, const char *key_json, bool is_delete);

/* The target is to hold only what follows.  Without `matches_keys`, no row supersedes another. */
extern void letters_start_over(Letters *letters, bool matches_keys);

/* The letter that the row's key has had, or NULL. */
extern Letter *letters_find(Letters *letters, const Row *row);

/* Around the sink's write().  The second returns whether the sink took the row. */
extern void letters_begin_row(Letters *letters, const Row *row);
extern bool letters_end_row(Letters *letters);

/* For write(): tickets count from 1. */
extern int64 letters_take_ticket(Letters *letters);

/* Until prepare() returns.  `column` and `shown`, from row/show.h, may be NULL. */
extern void letters_refuse(Letters *letters, int64 ticket, const char *column,
						   const ValueFault *fault, const char *shown);

/* For a retry: a list of Letter, and the number of others, which have no key to look up. */
extern List *letters_awaited(const Letters *letters);
extern int letters_keyless(const Letters *letters);

typedef struct LetterChanges
{
	const char *json; /* NULL if there are none */
	int64 written;	  /* letters */
	int64 refused;	  /* rows that write() took, and the target did not */
} LetterChanges;

/* After prepare(). */
extern LetterChanges letters_finish(Letters *letters);

/*
 * For a read that workers share.  Each begins with the letters that stand in the leader, and
 * reports those that it has written or withdrawn.  letters_end_part() returns `refused`.
 */
extern void letters_pack_standing(const Letters *letters, StringInfo message);
extern void letters_unpack_standing(Letters *letters, StringInfo message);
extern int64 letters_end_part(Letters *letters, StringInfo report);
extern void letters_join(Letters *letters, StringInfo report);

#endif
