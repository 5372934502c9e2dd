/*
 * change_stream.h
 *		A change stream: whether it can keep a copy right, and its records between two times.
 */
#ifndef RIVET_SPANNER_CHANGE_STREAM_H
#define RIVET_SPANNER_CHANGE_STREAM_H

#include "spanner/followed.h"

typedef struct ChangeStream
{
	SpannerClient *client;
	SpannerDialect dialect;
	char *name; /* as Spanner spells it */
	bool watches_all;
} ChangeStream;

/* Raises an error if there is no such stream, or it leaves out some kind of change. */
extern ChangeStream *change_stream_find(SpannerClient *client, const char *name);

/* Raises an error unless it records every change to these columns; for NULL, to any column. */
extern void change_stream_check_watches(const ChangeStream *stream, const SpannerTable *table,
										const RowSchema *columns);

/*
 * Gives each Followed its records from after `start` up to and including `end`.  Returns the size
 * of those.
 */
extern int64 change_stream_read(const ChangeStream *stream, List *tables, TimestampTz start,
								TimestampTz end);

/* A commit timestamp in the form that Spanner and bookmarks have it. */
extern char *change_stream_format_time(TimestampTz time);

#endif
