/*
 * grouper.h
 *		Rows, given back by group, in bounded memory.
 *
 * Groups come back in ascending order, and the rows of each in the order in which they were put.
 * A grouper uses temporary files, so it must be ended in the transaction that created it.
 */
#ifndef RIVET_GROUPER_H
#define RIVET_GROUPER_H

#include "row/row.h"

typedef struct Grouper Grouper;

/* Call after row_plan(), which may change the columns' types. */
extern Grouper *grouper_create(const RowSchema *schema);

/* Copies the row.  Allocates in the current memory context. */
extern void grouper_put(Grouper *grouper, int64 group, const Row *row);

/* NULL after the last row.  Each lasts until the next call, and no more may be put. */
extern const Row *grouper_next(Grouper *grouper, int64 *group);

extern void grouper_end(Grouper *grouper);

#endif
