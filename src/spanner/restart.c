/*
 * restart.c
 *		Going back to the last commit when a read loses its partitions or its snapshot.
 *
 * Nothing then tells which rows the sinks have had, so only rolling them back is exact.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "spanner/key_range.h"
#include "spanner/pull.h"
#include "spanner/restart.h"

#define MAX_RESTARTS 3

/* Each try has a source of its own, so this outlives them. */
typedef struct Setback
{
	int restarts; /* since the last read that ended well */
	bool was_too_slow;
	char table[FLEXIBLE_ARRAY_MEMBER]; /* empty for a query */
} Setback;

static List *setbacks = NIL;

static Setback *
find_setback(const char *table)
{
	ListCell *cell;

	foreach(cell, setbacks)
	{
		if (strcmp(((Setback *) lfirst(cell))->table, table) == 0)
			return lfirst(cell);
	}
	return NULL;
}

static Setback *
add_setback(const char *table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	size_t size = strlen(table) + 1;
	Setback *setback = palloc0(offsetof(Setback, table) + size);

	memcpy(setback->table, table, size);
	setbacks = lappend(setbacks, setback);
	MemoryContextSwitchTo(caller);
	return setback;
}

/* An incremental read may not have asked for partitions, and a round's snapshot was not new. */
static bool
has_other_way(const SpannerSource *source)
{
	ReplicationType type = source->base.spec->replication.type;

	return type == REPLICATION_CDC || (!source->was_too_slow && (type == REPLICATION_INCREMENTAL ||
																 key_range_may_have_order(source)));
}

void
spanner_read_or_restart(SpannerSource *source, ReadRequest *request,
						void (*read)(const SpannerSource *, ReadRequest *))
{
	const char *table = source->table != NULL ? source->base.spec->table : "";
	Setback *earlier = find_setback(table);
	bool may_be_too_slow;

	source->was_too_slow = earlier != NULL && earlier->was_too_slow;
	may_be_too_slow = has_other_way(source);
	PG_TRY();
	{
		read(source, request);
	}
	PG_CATCH();
	{
		SpannerLoss loss = spanner_client_take_loss(source->client);

		if (loss == LOST_SESSION || (loss == LOST_SNAPSHOT && may_be_too_slow))
		{
			Setback *setback = earlier != NULL ? earlier : add_setback(table);

			setback->was_too_slow |= loss == LOST_SNAPSHOT;
			current_run.asks_restart = setback->restarts++ < MAX_RESTARTS;
		}
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (earlier != NULL)
	{
		earlier->restarts = 0;
		earlier->was_too_slow &= spanner_pull_is_unfinished(&request->next);
	}
}
