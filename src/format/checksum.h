/*
 * checksum.h
 *		A checksum of rows that PostgreSQL, Spanner, BigQuery and Databricks compute alike.
 *
 * A row is written as canonical text, and its hash is the first 60 bits of that text's SHA-256.
 * Hashes are added, so order does not count and a repeated row does.  The text of a value is:
 *
 *		NULL				N
 *		string				its length in characters, a colon, and itself
 *		bytes				x, and lower-case hex
 *		boolean				true or false
 *		integer, decimal	its digits, without zeros at the end of a fraction
 *		float				its 53 bits as an integer, p, and the power of two; or 0, NaN, Inf, -Inf
 *		date, time			days or microseconds, since 1970 or midnight
 *		list				[its elements, with commas]
 *		struct, row			(its fields, with commas)
 *
 * checksum_text.c writes that for datums, and checksum_sql.c has a service write it.
 */
#ifndef RIVET_CHECKSUM_H
#define RIVET_CHECKSUM_H

#include "lib/stringinfo.h"

#include "row/side.h"
#include "row/value.h"

#define CHECKSUM_HEX_DIGITS 15

/* One side's part in the comparison of a column. */
typedef struct Term
{
	const char *sql;
	const ValuePlan *plan; /* its types choose the text; in this database it also reads values */

	/* For a local source: its column and, in a local target, the one that it is converted to. */
	const RowColumn *column;
	const RowColumn *converted_to;
} Term;

/*
 * A key is a List with a text for each key term: a whole number, or else UTF-8 that sorts by its
 * bytes.  So no collation has a say.  N rising keys cut the rows into N + 1 slices, each from one
 * key up to the next.  One more slice has the rows with a NULL in their key.
 */
typedef struct Slicing
{
	List *bounds;
	bool *is_wanted; /* for each slice */
} Slicing;

#define SLICE_COUNT(slicing) (list_length((slicing)->bounds) + 2)

typedef struct Probe
{
	const Side *side;
	List *terms; /* to hash */
	List *keys;	 /* of Term; NIL if there is only one slice */
	const Slicing *slicing;
} Probe;

typedef struct Tally
{
	int64 rows;
	uint64 sum; /* modulo 2^64 */
} Tally;

/* For plans that read a target in this database.  Nobody sees their faults. */
extern const TypeSystem checksum_own_types;

/* Whether keys of this kind are whole numbers. */
extern bool checksum_key_is_whole(LogicalKind kind);
extern int checksum_compare_keys(List *terms, List *a, List *b);

/*
 * A datum's text, and its part of a key.  A value that the plan cannot read gets a text that no
 * service writes, and NULL in a key.  Where the job asks for it, it counts as NULL.
 */
extern void checksum_append_text(StringInfo out, const Term *term, Datum datum, bool isnull);
extern char *checksum_key_text(const Term *term, Datum datum);

/* Whether the service can write the text of the plan's type. */
extern bool checksum_sql_covers(const Side *side, const ValuePlan *plan);

/* At least the number of function calls that the term adds to a query. */
extern int checksum_sql_calls(const Side *side, const Term *term);

/* Adds to the tally of each wanted slice. */
extern void checksum_sql_tally(const Probe *probe, Tally *tallies);

/* At most `limit` keys in wanted slices, of the rows whose hash is a multiple of `step`. */
extern List *checksum_sql_sample(const Probe *probe, int64 step, int limit);

#endif
