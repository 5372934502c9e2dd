/*
 * step.h
 *		A long copy, read in steps that each commit by themselves.
 *
 * A read may end at any point from which its source can go on.  Its bookmark then says that the
 * copy is unfinished, the sinks commit as after any read, and the runner reads again at once, with
 * a source and sinks that are defined anew.  After a failure the next run does the same.
 *
 * Each step is ordered after the one before.  So a later step may bring a newer version of a row.
 */
#ifndef RIVET_STEP_H
#define RIVET_STEP_H

#include "row/source.h"

#define STEP_SHARE_UNKNOWN 0.0

extern void step_define_settings(void);

/* For the runner, before read().  Without it a step is never full. */
extern void step_begin(ReadRequest *request);

/* Whether step_is_full() can ever say so in this read.  A cdc source asks once its copy has begun.
 */
extern bool step_may_end(const ReadRequest *request);

/* How many more rows would fill the step; PG_INT64_MAX if there is no such limit. */
extern int64 step_rows_left(const ReadRequest *request);

/* Whether to end at the next point from which a read can go on.  Reads the clock.  A sink may
 * lengthen the step, so a later answer can be no again. */
extern bool step_is_full(const ReadRequest *request);

/*
 * Marks request->next, which must be complete otherwise, as unfinished.  `share` is the part of the
 * copy that is done, for users; 1 says that only the changes since its start are left.  The runner
 * takes the mark off request->next after any read that has not called this.
 */
extern void step_end_early(ReadRequest *request, double share);

/* For the runner, after read(). */
extern void step_end(ReadRequest *request);

extern bool step_is_unfinished(const Bookmark *bookmark);
extern double step_share(const Bookmark *bookmark);

/* Whether the rows that follow this bookmark belong to a first copy, so that none has been sent. */
extern bool step_continues_first_copy(const Bookmark *bookmark);

#endif
