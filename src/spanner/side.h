/*
 * side.h
 *		A Spanner source, for rivet_verify.
 */
#ifndef RIVET_SPANNER_SIDE_H
#define RIVET_SPANNER_SIDE_H

#include "row/side.h"
#include "spanner/sql.h"
#include "spanner/stream.h"

typedef struct SpannerSide SpannerSide;

struct SpannerSide
{
	Side base;
	SpannerDialect dialect;
	const SpannerType *row_type;
	const char *head; /* the hints and WITH of the job's query, which no subquery may have */

	/* Starts a statement with the job's parameters. */
	SpannerStream *(*open)(const SpannerSide *side, const char *sql, const SpannerType **row_type);
};

/* Sets `base` and `head`, for the rows of `select` that meet `filter`, which may be NULL. */
extern void spanner_side_init(SpannerSide *side, const char *select, const char *filter);

#endif
