/*
 * window_batch.c
 *		The buffers that rows are encoded into and sent from.
 */
#include "postgres.h"

#include "stream/window_internal.h"

/* Enough for an envelope of offsets and lengths.  A longer one moves the rows. */
#define ENVELOPE_ROOM 64

static WindowBatch *
take_spare(WindowPool *pool)
{
	WindowBatch *batch = dlist_container(WindowBatch, node, dlist_pop_head_node(&pool->spares));

	pool->spare_bytes -= batch->touched;
	return batch;
}

static void
destroy(WindowBatch *batch)
{
	pfree(batch->buffer.data);
	pfree(batch);
}

WindowBatch *
window_batch_create(WindowPool *pool)
{
	WindowBatch *batch;

	if (dlist_is_empty(&pool->spares))
	{
		int likely_size = Min(pool->filling.buffer.len, pool->limits.batch_bytes);

		/* A little more than the last batch took, so that it seldom grows. */
		batch = MemoryContextAllocZero(pool->context, sizeof(WindowBatch));
		batch->buffer.maxlen = ENVELOPE_ROOM + likely_size + likely_size / 8 + 1024;
		batch->buffer.data = MemoryContextAlloc(pool->context, batch->buffer.maxlen);
	}
	else
		batch = take_spare(pool);
	batch->rows = 0;
	batch->start = batch->buffer.len = ENVELOPE_ROOM;
	return batch;
}

void
window_batch_recycle(WindowPool *pool, WindowBatch *batch)
{
	if (batch->touched > 2 * pool->limits.batch_bytes)
	{
		destroy(batch);
		return;
	}
	dlist_push_head(&pool->spares, &batch->node);
	pool->spare_bytes += batch->touched;
}

void
window_batch_trim_spares(WindowPool *pool)
{
	/* The one to spare is what the writer takes next. */
	while (!dlist_is_empty(&pool->spares) && pool->held_bytes + pool->spare_bytes >
												 pool->limits.pool_bytes + pool->limits.batch_bytes)
		destroy(take_spare(pool));
}

Span
window_batch_rows(const WindowBatch *batch, int index)
{
	Span rows = {batch->buffer.data + batch->start, window_batch_size(batch)};

	for (int i = 0; i < index; i++)
		proto_next_row(&rows);
	return rows;
}

WindowBatch *
window_batch_split(WindowPool *pool, WindowBatch *batch, int rows)
{
	WindowBatch *rest = window_batch_create(pool);
	Span moved = window_batch_rows(batch, rows);

	appendBinaryStringInfoNT(&rest->buffer, moved.data, moved.length);
	rest->touched = Max(rest->touched, rest->buffer.len);
	rest->rows = batch->rows - rows;
	rest->first_row = batch->first_row + rows;
	rest->ordinal = batch->ordinal + rows;
	batch->buffer.len -= moved.length;
	batch->rows = rows;
	return rest;
}

Span
window_batch_enclose(WindowBatch *batch, const StringInfoData *envelope)
{
	StringInfo buffer = &batch->buffer;
	int size = window_batch_size(batch);
	char *request;

	if (envelope->len > batch->start)
	{
		enlargeStringInfo(buffer, envelope->len - batch->start);
		memmove(buffer->data + envelope->len, buffer->data + batch->start, size);
		batch->start = envelope->len;
		buffer->len = batch->start + size;
	}
	request = buffer->data + batch->start - envelope->len;
	memcpy(request, envelope->data, envelope->len);
	return (Span){request, envelope->len + size};
}
