/*
 * capture.h
 *		A table of a cdc job: its copy, and then its changes.
 */
#ifndef RIVET_SPANNER_CAPTURE_H
#define RIVET_SPANNER_CAPTURE_H

#include "spanner/selection.h"

/* A ChangeFeedJoin. */
extern Followed *spanner_capture_join(Source *base, const ChangeStream *stream, int memory_kb);

extern void spanner_capture_read(const SpannerSource *source, ReadRequest *request);
extern bool spanner_capture_skip(Source *base, Bookmark *bookmark);

#endif
