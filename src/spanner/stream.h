/*
 * stream.h
 *		The rows of one query, each exactly once, however often the call breaks.
 */
#ifndef RIVET_SPANNER_STREAM_H
#define RIVET_SPANNER_STREAM_H

#include "spanner/client.h"

typedef struct SpannerStream SpannerStream;

/*
 * Starts the query, and waits for its row type, which outlives the stream.  If Spanner finds the
 * statement invalid, tries `alternative` unless that is NULL.  Both must last as long as the
 * stream.
 */
extern SpannerStream *spanner_stream_open(SpannerClient *client, const SpannerStatement *statement,
										  const SpannerStatement *alternative,
										  const SpannerType **row_type);

/*
 * The same for a query whose row type is known, to be read beside others.  Neither this nor
 * spanner_stream_next() waits for rows: wait for spanner_stream_call(), which is NULL at the end.
 */
extern SpannerStream *spanner_stream_start(SpannerClient *client, const SpannerStatement *statement,
										   const SpannerStatement *alternative,
										   const SpannerType *row_type);
extern GrpcCall *spanner_stream_call(const SpannerStream *stream);

/* The next row's values, valid until the next call; or NULL if there is none. */
extern const SpannerValue *spanner_stream_next(SpannerStream *stream);

/* The encoded size of the last row. */
extern size_t spanner_stream_row_size(const SpannerStream *stream);

/* Frees a stream, and cancels its query if that has not ended. */
extern void spanner_stream_close(SpannerStream *stream);

#endif
