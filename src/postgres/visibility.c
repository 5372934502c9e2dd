/*
 * visibility.c
 *		Which row versions an earlier run's snapshot could not see.
 *
 * Freezing keeps a row's xmin and only sets a flag, so the raw xmin says which transaction wrote
 * the row however often it has been vacuumed since.  A snapshot is saved as
 *
 *		cluster xmin xmax first-last first-last ...
 *
 * where xmin and xmax have their epoch, and each range of running xids is counted from xmin.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/pack.h"
#include "postgres/visibility.h"

typedef struct XidRange
{
	uint32 first;
	uint32 last;
} XidRange;

/* Distances are from the saved snapshot's xmin. */
struct Visibility
{
	TransactionId xmin;
	uint32 to_saved_xmax;
	uint32 to_current_xmax;
	int nrunning;
	XidRange *running;
};

static uint64
with_epoch(TransactionId recent)
{
	FullTransactionId next = ReadNextFullTransactionId();

	return U64FromFullTransactionId(next) - (uint32) (XidFromFullTransactionId(next) - recent);
}

static void
add_running(List **distances, Snapshot snapshot, TransactionId xid)
{
	if (xid - snapshot->xmin < snapshot->xmax - snapshot->xmin)
		*distances = lappend_int(*distances, (int) (xid - snapshot->xmin));
}

/* Rows carry the xids of subtransactions, and a snapshot lists those only until it overflows. */
static List *
running_distances(Snapshot snapshot)
{
	List *distances = NIL;

	if (snapshot->suboverflowed)
	{
		for (TransactionId xid = snapshot->xmin; xid != snapshot->xmax; xid++)
		{
			CHECK_FOR_INTERRUPTS();
			if (TransactionIdIsNormal(xid) && XidInMVCCSnapshot(xid, snapshot))
				add_running(&distances, snapshot, xid);
		}
		return distances;
	}

	for (uint32 i = 0; i < snapshot->xcnt; i++)
		add_running(&distances, snapshot, snapshot->xip[i]);
	for (int32 i = 0; i < snapshot->subxcnt; i++)
		add_running(&distances, snapshot, snapshot->subxip[i]);
	list_sort(distances, list_int_cmp);
	return distances;
}

char *
visibility_save(Snapshot snapshot)
{
	List *running = running_distances(snapshot);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, UINT64_FORMAT " " UINT64_FORMAT " " UINT64_FORMAT,
					 GetSystemIdentifier(), with_epoch(snapshot->xmin), with_epoch(snapshot->xmax));
	for (int i = 0; i < list_length(running); i++)
	{
		int first = list_nth_int(running, i);

		while (i + 1 < list_length(running) &&
			   list_nth_int(running, i + 1) <= list_nth_int(running, i) + 1)
			i++;
		appendStringInfo(&text, " %d-%d", first, list_nth_int(running, i));
	}
	return text.data;
}

Visibility *
visibility_load(const char *saved, Snapshot current)
{
	char *next;
	uint64 cluster = strtou64(saved, &next, 10);
	uint64 xmin = strtou64(next, &next, 10);
	uint64 xmax = strtou64(next, &next, 10);
	uint64 current_xmax = with_epoch(current->xmax);
	Visibility *visibility;

	if (cluster != GetSystemIdentifier() || xmax > current_xmax ||
		current_xmax - xmin > PG_INT32_MAX)
		return NULL;

	visibility = palloc0(sizeof(Visibility));
	visibility->xmin = (TransactionId) xmin;
	visibility->to_saved_xmax = xmax - xmin;
	visibility->to_current_xmax = current_xmax - xmin;
	visibility->running = palloc(sizeof(XidRange) * (strlen(next) / strlen(" 0-0")));
	while (*next == ' ')
	{
		XidRange *range = &visibility->running[visibility->nrunning++];

		range->first = strtoul(next, &next, 10);
		range->last = strtoul(next + 1, &next, 10);
	}
	return visibility;
}

static int
compare_with_range(const void *key, const void *element)
{
	uint32 distance = *(const uint32 *) key;
	const XidRange *range = element;

	return distance < range->first ? -1 : distance > range->last;
}

bool
visibility_is_new(const Visibility *visibility, TransactionId xmin)
{
	uint32 distance = xmin - visibility->xmin;

	if (!TransactionIdIsNormal(xmin) || distance >= visibility->to_current_xmax)
		return false;
	return distance >= visibility->to_saved_xmax ||
		   bsearch(&distance, visibility->running, visibility->nrunning, sizeof(XidRange),
				   compare_with_range) != NULL;
}

bool
visibility_may_miss(const Visibility *visibility, TransactionId xid)
{
	return TransactionIdFollowsOrEquals(xid, visibility->xmin + visibility->to_saved_xmax) ||
		   visibility_is_new(visibility, xid);
}

static char *
compare_age(const char *comparison, TransactionId xid)
{
	return psprintf("pg_catalog.age(xmin) OPERATOR(pg_catalog.%s) "
					"(SELECT pg_catalog.age('%u'::pg_catalog.xid))",
					comparison, xid);
}

char *
visibility_may_be_new(const Visibility *visibility)
{
	return compare_age("<=", visibility->xmin);
}

char *
visibility_may_be_old(const Visibility *visibility)
{
	return psprintf("%s OR %s", compare_age(">", visibility->xmin + visibility->to_saved_xmax),
					compare_age("<", visibility->xmin + visibility->to_current_xmax));
}

void
visibility_pack(const Visibility *visibility, StringInfo message)
{
	pack_bytes(message, visibility, sizeof(Visibility));
	if (visibility != NULL)
		pack_bytes(message, visibility->running, sizeof(XidRange) * visibility->nrunning);
}

Visibility *
visibility_unpack(StringInfo message)
{
	Visibility *visibility = unpack_bytes(message, NULL);

	if (visibility != NULL)
		visibility->running = unpack_bytes(message, NULL);
	return visibility;
}
