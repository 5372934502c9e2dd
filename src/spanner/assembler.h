/*
 * assembler.h
 *		Makes rows of the values in a stream's messages, which may stop mid-row and mid-value.
 */
#ifndef RIVET_SPANNER_ASSEMBLER_H
#define RIVET_SPANNER_ASSEMBLER_H

#include "spanner/wire.h"

/* A PartialResultSet.  An absent field has a NULL start. */
typedef struct ResultPart
{
	Wire metadata;
	Wire resume_token;
	Wire values; /* the message from its first value on */
	int64 nvalues;
	bool chunked; /* the last value goes on in the next part that has any */
} ResultPart;

typedef struct Assembler Assembler;

extern ResultPart result_part_read(Wire message);

extern Assembler *assembler_create(int ncolumns);

/* Gives `to` the unfinished row and value of `from`.  Neither keeps a part. */
extern void assembler_copy(Assembler *to, const Assembler *from);
extern void assembler_reset(Assembler *assembler);

/* The part's bytes must last until assembler_next() has returned NULL. */
extern void assembler_feed(Assembler *assembler, const ResultPart *part);

/*
 * The next row's values, valid until the next call; or NULL if it needs another part.  *encoded
 * gets the row's bytes, which do not depend on where the parts were split.
 */
extern const SpannerValue *assembler_next(Assembler *assembler, Wire *encoded);

extern bool assembler_is_mid_row(const Assembler *assembler);

#endif
