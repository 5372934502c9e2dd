/*
 * pull.c
 *		Reading a selection of any size: in partitions, and in key ranges if it may have to stop.
 *
 * Partitions hold their snapshot past Spanner's version window, but say nothing of which rows they
 * have, and die with the session.  So a read that is to stop, or to change snapshots, is first cut
 * into key ranges, and each of those is partitioned.  It stops where all ranges so far are done.
 */
#include "postgres.h"

#include "row/state.h"
#include "row/step.h"
#include "spanner/key_range.h"
#include "spanner/pull.h"

#define STATE_SEQ "rows_done"
#define STATE_WAS_LARGE "was_large"

/* Ranges grow with the step, so that they cost few queries and yet do not overrun it by much. */
#define MIN_RANGE_PAGES 64
#define RANGE_SHARE 8
#define MAX_RANGE_ROWS 4000000

struct SpannerPull
{
	const SpannerSource *source;
	SpannerSelection *selection;
	ReadRequest *request;
	bool is_backfill;
	bool splits;

	List *order; /* NIL for one range */
	List *after; /* the bounds of the next range */
	List *upto;
	int64 planned;	/* rows, to the end of that */
	int64 max_rows; /* of this step */

	int64 rows;
	bool spans_snapshots;
};

bool
spanner_pull_may_split(const SourceSpec *spec, SpannerDialect dialect)
{
	return spec->query == NULL ||
		   !(spanner_has_limit(dialect, spec->query) || spanner_has_order(dialect, spec->query));
}

bool
spanner_pull_is_unfinished(const Bookmark *bookmark)
{
	return key_range_is_stored(bookmark->state);
}

static int64
least_range(const SpannerSource *source)
{
	return MIN_RANGE_PAGES *
		   (source->batch_size > 0 ? source->batch_size : SPANNER_DEFAULT_BATCH_SIZE);
}

static void
plan_range(SpannerPull *pull)
{
	int64 rows = Max(least_range(pull->source), pull->planned / RANGE_SHARE);

	rows = Min(Min(rows, MAX_RANGE_ROWS), pull->max_rows - pull->planned);
	pull->upto = key_range_end(pull->selection, pull->order, pull->after, rows);
	pull->planned += rows;
}

SpannerPull *
spanner_pull_begin(SpannerSelection *selection, const char *state, bool is_backfill)
{
	const SpannerSource *source = selection->source;
	ReadRequest *request = selection->rows.request;
	SpannerPull *pull = palloc(sizeof(SpannerPull));
	bool resumes = key_range_is_stored(state);

	*pull = (SpannerPull){source,
						  selection,
						  request,
						  is_backfill || resumes,
						  .max_rows = Max(step_rows_left(request), 1),
						  .spans_snapshots = resumes};
	pull->splits =
		source->options.data_boost ||
		(spanner_pull_may_split(source->base.spec, source->dialect) &&
		 (pull->is_backfill || source->was_too_slow || state_get(state, STATE_WAS_LARGE) != NULL));

	if (resumes || source->was_too_slow || (is_backfill && step_may_end(request)))
		pull->order = key_range_order(source, resumes || source->was_too_slow);
	if (resumes)
	{
		pull->after = key_range_load(state, pull->order);
		selection->rows.seq = strtoi64(state_get(state, STATE_SEQ), NULL, 10);
	}
	if (pull->order != NIL)
		plan_range(pull);
	return pull;
}

bool
spanner_pull_has_ranges(const SpannerPull *pull)
{
	return pull->after != NIL || pull->upto != NIL;
}

static void
add_range(SpannerPull *pull, SpannerPool *pool)
{
	SpannerQuery query = key_range_query(pull->selection, pull->order, pull->after, pull->upto);

	if (pull->splits)
		spanner_pool_add_split(pool, query, pull->source->options.data_boost);
	else
		spanner_pool_add(pool, query);
	pull->after = pull->upto;
}

/* Returns false if the step is to end instead. */
static bool
prepare_next_range(SpannerPull *pull, SpannerPool *pool)
{
	SpannerClient *client = pull->source->client;
	bool renews;

	spanner_pool_make_room(pool);
	renews = pull->source->was_too_slow || spanner_client_snapshot_is_old(client);
	if (renews)
		spanner_pool_drain(pool, false);
	if (pull->planned >= pull->max_rows || step_is_full(pull->request))
		return false;
	if (renews)
		spanner_renew_snapshot(client);
	pull->spans_snapshots |= renews;
	plan_range(pull);
	return true;
}

bool
spanner_pull_run(SpannerPull *pull)
{
	bool is_whole = !spanner_pull_has_ranges(pull);
	SpannerPool *pool =
		spanner_pool_create(pull->source->client, &pull->selection->rows, current_run.parallel);

	do
		add_range(pull, pool);
	while (pull->after != NIL && prepare_next_range(pull, pool));
	pull->rows = spanner_pool_drain(pool, is_whole);
	pull->request->end_page(pull->request);
	return pull->after == NIL;
}

/* The rows that changed behind a copy's back take one more step. */
void
spanner_pull_mark(const SpannerPull *pull)
{
	Bookmark *next = &pull->request->next;
	bool has_more = pull->after != NIL;

	next->state =
		state_put(key_range_store(next->state, pull->order, pull->after), STATE_SEQ,
				  has_more ? psprintf(INT64_FORMAT, pull->selection->rows.seq + pull->rows) : NULL);
	if (!pull->is_backfill && pull->rows >= least_range(pull->source))
		next->state = state_put(next->state, STATE_WAS_LARGE, "true");
	if (has_more || pull->spans_snapshots)
		step_end_early(pull->request, has_more ? STEP_SHARE_UNKNOWN : 1);
}
