/*
 * row_limit.h
 *		Making an encoded row fit a service's limit, or naming the column that keeps it from that.
 */
#ifndef RIVET_ROW_LIMIT_H
#define RIVET_ROW_LIMIT_H

#include "lib/stringinfo.h"

#include "row/plan.h"

typedef struct RowLimit
{
	const RowSchema *schema;
	const char *service;
	int max_size;
	int room; /* for the columns alone */
} RowLimit;

/* Appends a column's value, or NULL if it is `dropped`. */
typedef void (*ColumnWriter)(const void *encoder, const Row *row, int column, bool dropped,
							 StringInfo out);

/* A row takes `framing` bytes besides its columns. */
extern RowLimit row_limit(const RowPlan *plan, int max_size, int framing);

/* For a row whose columns take at least `size` bytes. */
extern const ValueFault *row_limit_fault(const RowLimit *limit, int size);

/*
 * Appends the columns of a row that proved too large, rejecting the widest values until it fits.
 * `nulled_before` is the run's count of nulled values from before the attempt that failed.
 */
extern void row_limit_fit(const RowLimit *limit, ColumnWriter write, const void *encoder,
						  const Row *row, int64 nulled_before, StringInfo out);

#endif
