/*
 * window_pool.c
 *		Gathering rows into batches, sharing those among windows, and all the waiting.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "net/loop.h"
#include "stream/window_internal.h"

/* Even reading the clock for each row would show in a profile. */
#define ROWS_PER_TURN 32

/* So many batches that have not left yet keep a connection busy. */
#define MAX_BACKLOG 2

/* Of a longer gap between rounds, only this much is held against the server. */
#define MAX_ABSENCE 50

WindowPool *
window_pool_create(const WindowProtocol *protocol, const WindowLimits *limits)
{
	WindowPool *pool = palloc0(sizeof(WindowPool));

	pool->protocol = protocol;
	pool->limits = *limits;
	pool->context = CurrentMemoryContext;
	pool->scratch = AllocSetContextCreate(pool->context, "rivet window", ALLOCSET_DEFAULT_SIZES);
	dlist_init(&pool->spares);
	pool->filling = *window_batch_create(pool);
	return pool;
}

Window *
window_pool_add(WindowPool *pool, GrpcChannel *channel, void *arg)
{
	MemoryContext caller = MemoryContextSwitchTo(pool->context);
	Window *window = palloc0(sizeof(Window));

	window->arg = arg;
	window->channel = channel;
	window->pool = pool;
	dlist_init(&window->unacked);
	dlist_init(&window->unsent);
	pool->windows = lappend(pool->windows, window);
	MemoryContextSwitchTo(caller);
	return window;
}

StringInfo
window_pool_buffer(WindowPool *pool)
{
	return &pool->filling.buffer;
}

const WindowTotals *
window_pool_totals(const WindowPool *pool)
{
	return &pool->totals;
}

/* Returns when something is next due. */
static int64
serve_windows(WindowPool *pool)
{
	MemoryContext caller = MemoryContextSwitchTo(pool->scratch);
	int64 excused = Max(loop_now() - pool->served_at - MAX_ABSENCE, 0);
	int64 due = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, pool->windows)
	{
		Window *window = lfirst(cell);
		int64 next;

		if (window->ack_deadline != 0)
			window->ack_deadline += excused;
		next = window_serve(window);
		due = Min(due, next);
	}
	MemoryContextSwitchTo(caller);
	pool->served_at = loop_now();

	/* The poison's status lives here. */
	if (pool->poisoned_by == NULL)
		MemoryContextReset(pool->scratch);
	return due;
}

/* Serving one window turns the loop, which may bring a reply for one that was served before. */
static void
await(WindowPool *pool, int64 due)
{
	int64 start = loop_now();
	ListCell *cell;

	foreach(cell, pool->windows)
	{
		const Window *window = lfirst(cell);

		if (window->call != NULL && grpc_ready(window->call))
			return;
	}
	loop_wait(due);
	pool->served_at += loop_now() - start;
}

static bool
has_calls(const WindowPool *pool)
{
	ListCell *cell;

	foreach(cell, pool->windows)
	{
		if (((Window *) lfirst(cell))->call != NULL)
			return true;
	}
	return false;
}

static void
drain(WindowPool *pool)
{
	int64 deadline = loop_now() + pool->limits.drain_budget;
	ListCell *cell;

	pool->draining = true;
	for (;;)
	{
		int64 due = serve_windows(pool);

		if (!has_calls(pool) || loop_now() >= deadline)
			break;
		await(pool, Min(due, deadline));
	}
	foreach(cell, pool->windows)
		window_abandon(lfirst(cell));
}

static int64
serve(WindowPool *pool)
{
	int64 due = serve_windows(pool);

	if (pool->poisoned_by != NULL)
	{
		drain(pool);
		pool->protocol->raise(pool->poisoned_by, &pool->poison);
	}
	return due;
}

/* Encoding further ahead of the network would gain no time, and cost fresh memory. */
static bool
is_backed_up(const WindowPool *pool)
{
	ListCell *cell;

	foreach(cell, pool->windows)
	{
		const Window *window = lfirst(cell);

		if (window->call == NULL || grpc_unsent(window->call) < MAX_BACKLOG)
			return false;
	}
	return true;
}

static bool
admits(const Window *window, const WindowBatch *batch)
{
	const WindowPool *pool = window->pool;
	const WindowLimits *limits = &pool->limits;

	if (pool->held_bytes > 0 && pool->held_bytes + batch->touched > limits->pool_bytes)
		return false;
	return window->batches == 0 ||
		   (!is_backed_up(pool) && window->batches < limits->window_batches &&
			window->rows + batch->rows <= limits->window_rows);
}

static void
await_room(Window *window, const WindowBatch *batch)
{
	WindowPool *pool = window->pool;
	TimestampTz start = GetCurrentTimestamp();

	for (int64 due = serve(pool); !admits(window, batch); due = serve(pool))
		await(pool, due);
	pool->totals.waited += GetCurrentTimestamp() - start;
}

static Window *
choose_window(WindowPool *pool)
{
	int64 n = pool->batches_taken++;

	if (pool->protocol->route != NULL)
		n = pool->protocol->route(((Window *) linitial(pool->windows))->arg, n);
	return list_nth(pool->windows, (int) (n % pool->windows->length));
}

/* Sends the first so many of the rows that were gathered, and goes on gathering after the rest. */
static void
submit(WindowPool *pool, int rows)
{
	WindowBatch *filling = &pool->filling;
	Window *window = choose_window(pool);
	WindowBatch *batch;
	WindowBatch next;

	filling->touched = Max(filling->touched, filling->buffer.len);
	if (!admits(window, filling))
		await_room(window, filling);

	batch =
		rows < filling->rows ? window_batch_split(pool, filling, rows) : window_batch_create(pool);
	batch->ordinal = filling->ordinal + rows;
	next = *batch;
	*batch = *filling;
	*filling = next;

	/* Finds out whether the call ended while it lay idle. */
	if (window->batches == 0 && window->call != NULL)
		loop_turn();
	window_take(window, batch);
	window_batch_trim_spares(pool);
	serve(pool);
	loop_turn();
}

void
window_pool_add_row(WindowPool *pool)
{
	WindowBatch *filling = &pool->filling;
	const WindowLimits *limits = &pool->limits;

	filling->rows++;
	if (unlikely(window_batch_size(filling) > limits->request_bytes) && filling->rows > 1)
		submit(pool, filling->rows - 1);

	if (filling->rows >= limits->batch_rows || window_batch_size(filling) >= limits->batch_bytes)
		submit(pool, filling->rows);
	else if (filling->rows % ROWS_PER_TURN == 0 && pool->held_bytes > 0 &&
			 loop_now() != pool->served_at)
	{
		loop_turn();
		serve(pool);
	}
}

static bool
has_unacknowledged(const WindowPool *pool)
{
	return pool->held_bytes > 0;
}

static bool
has_unsent(const WindowPool *pool)
{
	ListCell *cell;

	foreach(cell, pool->windows)
	{
		const Window *window = lfirst(cell);

		if (window->rows_sent < window->rows ||
			(window->call != NULL && grpc_unsent(window->call) > 0))
			return true;
	}
	return false;
}

static void
submit_and_wait(WindowPool *pool, bool (*must_wait)(const WindowPool *pool))
{
	TimestampTz start;

	if (pool->filling.rows > 0)
		submit(pool, pool->filling.rows);

	start = GetCurrentTimestamp();
	for (int64 due = serve(pool); must_wait(pool); due = serve(pool))
		await(pool, due);
	pool->totals.waited += GetCurrentTimestamp() - start;
}

void
window_pool_send(WindowPool *pool)
{
	submit_and_wait(pool, has_unsent);
}

void
window_pool_flush(WindowPool *pool)
{
	submit_and_wait(pool, has_unacknowledged);
}

void
window_pool_close(WindowPool *pool)
{
	window_pool_flush(pool);
	drain(pool);
}
