/*
 * incremental.h
 *		Reading the rows past a cursor's bookmark.
 */
#ifndef RIVET_SPANNER_INCREMENTAL_H
#define RIVET_SPANNER_INCREMENTAL_H

#include "spanner/selection.h"

/* With its cursor begun. */
extern SpannerSelection *spanner_incremental_select(const SpannerSource *source,
													ReadRequest *request);

extern void spanner_incremental_read(const SpannerSource *source, ReadRequest *request);

#endif
