/*
 * change_feed.h
 *		The feed of a cdc job on Spanner.
 */
#ifndef RIVET_SPANNER_CHANGE_FEED_H
#define RIVET_SPANNER_CHANGE_FEED_H

#include "row/feed.h"
#include "spanner/change_stream.h"

/* Has a source describe itself in the stream's snapshot, and say what to set its records aside in.
 */
typedef Followed *(*ChangeFeedJoin)(Source *source, const ChangeStream *stream, int memory_kb);

extern Feed *change_feed_open(const SourceSpec *spec, const SpannerReadOptions *options,
							  ChangeFeedJoin join);

/* The commit timestamp up to which a bookmark's sink has all changes. */
extern TimestampTz change_feed_time(const Bookmark *bookmark);

#endif
