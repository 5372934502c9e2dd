/*
 * advice.h
 *		What rivet_check() says about a local source's cursor, and about a local target.
 */
#ifndef RIVET_POSTGRES_ADVICE_H
#define RIVET_POSTGRES_ADVICE_H

#include "postgres/leaves.h"
#include "postgres/selection.h"
#include "postgres/target.h"

/* `leaves` is NULL unless it is read by snapshot. */
extern void advise_on_cursor(const Selection *selection, const Leaves *leaves,
							 const ReadRequest *request);

/* Of a table that the run would create, and of one that is there. */
extern void advise_on_new_target(RangeVar *name, RowSchema *source, bool keyed);
extern void advise_on_target(const Target *target, const Outline *outline, const RowSchema *source,
							 bool only_inserts);

#endif
