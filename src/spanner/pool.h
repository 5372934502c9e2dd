/*
 * pool.h
 *		Reading queries and their partitions, several streams at once.
 */
#ifndef RIVET_SPANNER_POOL_H
#define RIVET_SPANNER_POOL_H

#include "spanner/rows.h"

/* As for spanner_stream_open(). */
typedef struct SpannerQuery
{
	const SpannerStatement *statement;
	const SpannerStatement *alternative;
} SpannerQuery;

typedef struct SpannerPool SpannerPool;

/* `parallel` is the job's, or 0 for the default. */
extern SpannerPool *spanner_pool_create(SpannerClient *client, const SpannerRows *rows,
										int parallel);

/* Neither starts a stream.  The statements must last until their rows have been read. */
extern void spanner_pool_add(SpannerPool *pool, SpannerQuery query);

/* If Spanner does not split the query, adds it whole; or raises an error if `must_split`. */
extern void spanner_pool_add_split(SpannerPool *pool, SpannerQuery query, bool must_split);

/* Emits rows until one more stream could run. */
extern void spanner_pool_make_room(SpannerPool *pool);

/*
 * Emits all rows that are left, and returns how many the pool has ever read.  With `is_all`, no
 * others belong to this read, so that the partitions tell how far it has come.
 */
extern int64 spanner_pool_drain(SpannerPool *pool, bool is_all);

#endif
