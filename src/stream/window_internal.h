/*
 * window_internal.h
 *		What the pool, its windows and their batches know of each other.
 */
#ifndef RIVET_STREAM_WINDOW_INTERNAL_H
#define RIVET_STREAM_WINDOW_INTERNAL_H

#include "stream/window.h"

struct WindowPool
{
	const WindowProtocol *protocol;
	WindowLimits limits;
	WindowTotals totals;
	MemoryContext context;
	MemoryContext scratch; /* reset after each round of serving the windows */
	List *windows;

	/* The batch that is being filled.  It never moves, so a full one is swapped out of it. */
	WindowBatch filling;
	int64 batches_taken;

	/* Buffers count for the most that they have held, since those pages stay resident. */
	int64 held_bytes;
	int64 spare_bytes;
	dlist_head spares;

	int64 served_at;
	bool draining;
	Window *poisoned_by;
	GrpcStatus poison;
};

/* An empty batch, with a spare buffer if there is one. */
extern WindowBatch *window_batch_create(WindowPool *pool);
extern void window_batch_recycle(WindowPool *pool, WindowBatch *batch);

/* Frees spare buffers as far as they and the held ones pass the pool's budget. */
extern void window_batch_trim_spares(WindowPool *pool);

/* Moves all rows after the first `rows` to a new batch. */
extern WindowBatch *window_batch_split(WindowPool *pool, WindowBatch *batch, int rows);

/* Puts the envelope right before the rows, and returns the whole request. */
extern Span window_batch_enclose(WindowBatch *batch, const StringInfoData *envelope);

static inline int
window_batch_size(const WindowBatch *batch)
{
	return batch->buffer.len - batch->start;
}

extern void window_take(Window *window, WindowBatch *batch);

/* Does what is due, without waiting.  Returns when something is next due, or PG_INT64_MAX. */
extern int64 window_serve(Window *window);

/* Cancels its call, if it has one. */
extern void window_abandon(Window *window);

#endif
