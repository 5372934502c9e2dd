/*
 * pull.h
 *		Reading a selection of any size: in partitions, and in key ranges if it may have to stop.
 */
#ifndef RIVET_SPANNER_PULL_H
#define RIVET_SPANNER_PULL_H

#include "spanner/selection.h"

typedef struct SpannerPull SpannerPull;

/* Whether the job's query would mean the same in partitions. */
extern bool spanner_pull_may_split(const SourceSpec *spec, SpannerDialect dialect);

/* Whether a step has left rows for spanner_pull_begin(). */
extern bool spanner_pull_is_unfinished(const Bookmark *bookmark);

/*
 * Goes on from a bookmark's `state`, if that is unfinished.  Only a read that `is_backfill` asks
 * for partitions unprompted, or ends early.
 */
extern SpannerPull *spanner_pull_begin(SpannerSelection *selection, const char *state,
									   bool is_backfill);

/* Whether its rows may come from several snapshots. */
extern bool spanner_pull_has_ranges(const SpannerPull *pull);

/* Emits the rows.  Returns false if the step is full and some are left. */
extern bool spanner_pull_run(SpannerPull *pull);

/* Completes the request's next bookmark, and asks for another step if there is more to do. */
extern void spanner_pull_mark(const SpannerPull *pull);

#endif
