/*
 * pairing.h
 *		Which columns of a source and a target can be compared, and as what.
 */
#ifndef RIVET_PAIRING_H
#define RIVET_PAIRING_H

#include "format/checksum.h"
#include "row/sink.h"

typedef enum End
{
	END_SOURCE,
	END_TARGET,
	ENDS,
} End;

typedef struct Pairing
{
	const Side *sides[ENDS];

	/* Lists of Term.  There are several if one query cannot take all, each then with the key. */
	List *groups[ENDS];

	/* The key's leading columns, by which ranges are named; may be NIL. */
	List *keys[ENDS];
	List *key_names;

	/* Names of the source's columns. */
	List *left_out;
	List *missing; /* from the target */
} Pairing;

/* `schema` is the source's, with the sink's "columns" applied. */
extern Pairing *pairing_plan(const Side *source, const Side *target, const RowSchema *schema,
							 const Sink *sink);

#endif
