/*
 * window.c
 *		One stream's unacknowledged batches, and the calls that carry them.
 *
 * Nothing here waits.  A batch leaves the window only through window_ack(); whenever a call ends,
 * for whatever reason, the batches that it carried go back to the front of the queue.
 */
#include "postgres.h"

#include "net/loop.h"
#include "row/run.h"
#include "stream/window_internal.h"

/* How long a half-closed call may take to deliver its last replies. */
#define LINGER 500

/* Keeps a server that ends every call at once from being called in a tight loop. */
#define IDLE_ROTATION_PAUSE 100

/* In one round, so that a flood of them cannot hold off the deadlines. */
#define MAX_REPLIES 1000

static WindowBatch *
head(const dlist_head *list)
{
	return dlist_container(WindowBatch, node, list->head.next);
}

const WindowBatch *
window_oldest(const Window *window)
{
	if (window->batches == 0)
		return NULL;
	return head(window->rows_sent > 0 ? &window->unacked : &window->unsent);
}

static void
hold(Window *window, const WindowBatch *batch)
{
	window->batches++;
	window->pool->held_bytes += batch->touched;
}

void
window_take(Window *window, WindowBatch *batch)
{
	batch->first_row = window->rows_taken;
	window->rows_taken += batch->rows;
	window->rows += batch->rows;
	dlist_push_tail(&window->unsent, &batch->node);
	hold(window, batch);
}

void
window_greet(Window *window)
{
	window->greeted = true;
}

static void
release_oldest(Window *window)
{
	WindowPool *pool = window->pool;
	WindowBatch *batch = head(&window->unacked);

	dlist_delete(&batch->node);
	window->acked++;
	window->batches--;
	window->rows -= batch->rows;
	window->rows_sent -= batch->rows;
	window->suspects = Max(window->suspects - batch->rows, 0);
	pool->held_bytes -= batch->touched;
	pool->totals.rows += batch->rows;
	pool->totals.bytes += window_batch_size(batch);
	run_totals.bytes += window_batch_size(batch);
	window_batch_recycle(pool, batch);
}

void
window_ack(Window *window, int64 count)
{
	static const GrpcStatus premature = {
		.code = GRPC_INTERNAL,
		.message = "It acknowledged rows that had not been sent",
		.local = true,
	};

	if (count <= window->acked)
		return;

	/* The connection still reads from the buffer of a request that has not wholly left. */
	if (count > window->sent - (window->call != NULL ? grpc_unsent(window->call) : 0))
	{
		window_break(window, &premature);
		return;
	}
	while (window->acked < count)
		release_oldest(window);
	window->retry = (Retry){0};
	window->ack_deadline = 0;
}

void
window_rotate(Window *window, int64 time_left)
{
	if (window->leave_at == 0)
		window->leave_at = loop_now() + time_left;
}

void
window_break(Window *window, const GrpcStatus *status)
{
	window->breakage = palloc(sizeof(GrpcStatus));
	*window->breakage = *status;
	window->breakage->message = pstrdup(status->message);
}

bool
window_narrow(Window *window)
{
	window->suspects = window->rows_sent;
	return window->rows_sent == 1;
}

static void
renumber(const dlist_head *batches, int64 dropped)
{
	dlist_iter iter;

	dlist_foreach(iter, unconstify(dlist_head *, batches))
	{
		WindowBatch *batch = dlist_container(WindowBatch, node, iter.cur);

		batch->first_row -= batch->first_row > dropped;
	}
}

void
window_drop_row(Window *window, int index)
{
	WindowPool *pool = window->pool;
	WindowBatch *batch = head(&window->unacked);

	if (index + 1 < batch->rows)
	{
		WindowBatch *rest = window_batch_split(pool, batch, index + 1);

		dlist_insert_after(&batch->node, &rest->node);
		hold(window, rest);
	}
	batch->buffer.len -= window_batch_rows(batch, index).length;
	batch->rows--;
	window->rows--;
	window->rows_sent--;
	window->rows_taken--;
	window->suspects = 0;
	renumber(&window->unacked, batch->first_row + index);
	renumber(&window->unsent, batch->first_row + index);
	if (batch->rows > 0)
		return;
	dlist_delete(&batch->node);
	window->batches--;
	pool->held_bytes -= batch->touched;
	window_batch_recycle(pool, batch);
}

void
window_abandon(Window *window)
{
	if (window->call != NULL)
		grpc_end(window->call);
	window->call = NULL;
}

static void
recover(Window *window, GrpcStatus *status)
{
	WindowPool *pool = window->pool;
	int64 delay;

	if (status->code == GRPC_OK)
		*status = (GrpcStatus){.code = GRPC_UNAVAILABLE,
							   .message = "It ended before all rows were acknowledged",
							   .transient = true,
							   .local = true};
	delay = pool->protocol->recover(window, status);
	window->ack_deadline = 0;
	window->start_at = loop_now() + delay;
	if (delay == WINDOW_GIVE_UP)
	{
		pool->draining = true;
		pool->poisoned_by = window;
		pool->poison = *status;
	}
}

/* A rotation, or the end of a call that had done its work and lay idle. */
static bool
is_routine_end(const Window *window, const GrpcStatus *status)
{
	if (window->breakage != NULL || status->timed_out)
		return false;
	if (window->acked > 0 && window->rows_sent == 0)
		return true;
	return window->leave_at != 0 &&
		   (status->code == GRPC_OK || status->code == GRPC_CANCELLED || status->transient);
}

static void
end_call(Window *window)
{
	GrpcStatus status = grpc_end(window->call);

	window->call = NULL;
	if (is_routine_end(window, &status))
		window->start_at = window->acked > 0 ? 0 : loop_now() + IDLE_ROTATION_PAUSE;
	else if (window->batches > 0 && !window->pool->draining)
		recover(window, window->breakage != NULL ? window->breakage : &status);

	while (!dlist_is_empty(&window->unacked))
	{
		dlist_node *newest = dlist_tail_node(&window->unacked);

		dlist_delete(newest);
		dlist_push_head(&window->unsent, newest);
	}
	window->rows_sent = 0;
	window->leave_at = 0;
	window->half_closed = false;
	window->breakage = NULL;
}

static void
read_replies(Window *window)
{
	for (int i = 0; i < MAX_REPLIES && window->call != NULL && grpc_ready(window->call); i++)
	{
		GrpcMessage *message = grpc_receive(window->call);

		if (message != NULL)
		{
			window->pool->protocol->reply(window, message);
			grpc_release(message);
		}
		if (message == NULL || window->breakage != NULL)
			end_call(window);
	}
}

/* Waits for the acknowledgements while there is time, half-closes, and waits for the end. */
static void
leave(Window *window, int64 now)
{
	if (window->half_closed)
	{
		if (now >= window->leave_at)
			end_call(window);
	}
	else if (window->rows_sent == 0 || now >= window->leave_at)
	{
		grpc_close_send(window->call);
		window->half_closed = true;
		window->leave_at = now + LINGER;
	}
}

static void
start_call(Window *window)
{
	MemoryContext caller = MemoryContextSwitchTo(window->pool->context);

	window->sent = window->acked = 0;
	window->greeted = !window->pool->protocol->awaits_greeting;
	window->call = window->pool->protocol->start(window);
	MemoryContextSwitchTo(caller);
}

static void
send_batch(Window *window, WindowBatch *batch)
{
	StringInfoData envelope;
	Span request;

	initStringInfo(&envelope);
	window->pool->protocol->wrap(window, batch, window_batch_size(batch), &envelope);
	request = window_batch_enclose(batch, &envelope);
	grpc_send(window->call, request.data, request.length);
	dlist_delete(&batch->node);
	dlist_push_tail(&window->unacked, &batch->node);
	window->sent++;
	window->rows_sent += batch->rows;
}

/* Sends the older half of the rows in doubt, and nothing else until it has been answered. */
static void
send_suspects(Window *window)
{
	int64 half = (window->suspects + 1) / 2;

	while (window->rows_sent < half)
	{
		WindowBatch *batch = head(&window->unsent);
		int64 wanted = half - window->rows_sent;

		if (batch->rows > wanted)
		{
			WindowBatch *rest = window_batch_split(window->pool, batch, (int) wanted);

			dlist_insert_after(&batch->node, &rest->node);
			hold(window, rest);
		}
		send_batch(window, batch);
	}
}

static void
send_unsent(Window *window)
{
	if (window->suspects == 0)
	{
		while (!dlist_is_empty(&window->unsent))
			send_batch(window, head(&window->unsent));
	}
	else if (window->rows_sent == 0)
		send_suspects(window);
}

static int64
next_due(const Window *window)
{
	int64 due = PG_INT64_MAX;

	if (window->call == NULL)
		return window->batches > 0 && !window->pool->draining ? window->start_at : due;
	if (window->leave_at != 0)
		due = window->leave_at;
	return window->ack_deadline != 0 ? Min(due, window->ack_deadline) : due;
}

int64
window_serve(Window *window)
{
	const WindowPool *pool = window->pool;
	int64 now;

	read_replies(window);
	now = loop_now();

	/* The deadline outlasts a rotation, so that rotations cannot stand in for progress. */
	if (window->call != NULL && window->ack_deadline != 0 && now >= window->ack_deadline)
	{
		grpc_time_out(window->call, pool->limits.ack_timeout);
		end_call(window);
	}
	if (window->call != NULL && pool->draining)
		window_rotate(window, pool->limits.drain_budget);
	if (window->call != NULL && window->leave_at != 0)
		leave(window, now);

	if (window->call == NULL && window->batches > 0 && !pool->draining && now >= window->start_at)
		start_call(window);
	if (window->call != NULL && window->greeted && window->leave_at == 0)
		send_unsent(window);
	if (window->call != NULL && window->batches > 0 && window->ack_deadline == 0)
		window->ack_deadline = loop_now() + pool->limits.ack_timeout;
	return next_due(window);
}
