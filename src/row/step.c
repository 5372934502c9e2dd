/*
 * step.c
 *		A long copy, read in steps that each commit by themselves.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/timestamp.h"

#include "row/state.h"
#include "row/step.h"

/* rivet.status reads the first. */
#define STATE_SHARE "backfill"
#define STATE_IS_FIRST "backfill_is_first"

static int interval_ms = 60 * 1000;
static int max_rows = 0;

void
step_define_settings(void)
{
	DefineCustomIntVariable("rivet.checkpoint_interval",
							"Sets the time after which a backfill commits what it has copied.",
							"A sink may ask for longer.  0 sets no limit.", &interval_ms,
							interval_ms, 0, PG_INT32_MAX, PGC_USERSET, GUC_UNIT_MS, NULL, NULL,
							NULL);
	DefineCustomIntVariable(
		"rivet.checkpoint_rows", "Sets the rows after which a backfill commits what it has copied.",
		"0 sets no limit.", &max_rows, max_rows, 0, PG_INT32_MAX, PGC_USERSET, 0, NULL, NULL, NULL);
}

void
step_begin(ReadRequest *request)
{
	/* Such a read begins with a truncate; see read_begin_copy(). */
	if (request->replaces_rows && request->from.value == NULL && request->from.state == NULL)
		return;
	request->step = (Step){
		.ends_at =
			interval_ms > 0 ? TimestampTzPlusMilliseconds(GetCurrentTimestamp(), interval_ms) : 0,
		.ends_at_row = max_rows > 0 ? run_totals.rows_read + max_rows : 0,
	};
}

bool
step_may_end(const ReadRequest *request)
{
	return request->step.ends_at != 0 || request->step.ends_at_row != 0;
}

int64
step_rows_left(const ReadRequest *request)
{
	int64 end = request->step.ends_at_row;

	return end != 0 ? Max(end - run_totals.rows_read, 0) : PG_INT64_MAX;
}

bool
step_is_full(const ReadRequest *request)
{
	TimestampTz end = request->step.ends_at;
	int64 longer_ms = Max(current_run.min_step_ms - interval_ms, 0);

	return step_rows_left(request) == 0 ||
		   (end != 0 && GetCurrentTimestamp() >= TimestampTzPlusMilliseconds(end, longer_ms));
}

static void
mark(Bookmark *bookmark, const char *share, bool is_first)
{
	bookmark->state = state_put(state_put(bookmark->state, STATE_SHARE, share), STATE_IS_FIRST,
								is_first ? "true" : NULL);
}

void
step_end_early(ReadRequest *request, double share)
{
	bool is_first = request->from.state == NULL || step_continues_first_copy(&request->from);

	mark(&request->next, psprintf("%.4f", share < 1 ? Min(share, 0.9999) : 1),
		 is_first && share < 1 && !request->has_repeats);
	request->step.ended_early = true;
}

void
step_end(ReadRequest *request)
{
	if (!request->step.ended_early && step_is_unfinished(&request->next))
		mark(&request->next, NULL, false);
}

bool
step_is_unfinished(const Bookmark *bookmark)
{
	return state_get(bookmark->state, STATE_SHARE) != NULL;
}

double
step_share(const Bookmark *bookmark)
{
	const char *share = state_get(bookmark->state, STATE_SHARE);

	return share != NULL ? strtod(share, NULL) : 0;
}

bool
step_continues_first_copy(const Bookmark *bookmark)
{
	return state_get(bookmark->state, STATE_IS_FIRST) != NULL;
}
