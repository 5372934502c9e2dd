/*
 * replay.c
 *		From a table's change records to whole rows.
 *
 * A record may lack columns: those that did not change, and generated ones.  These are read from
 *the round's snapshot, which is no older than any of its changes, and only Spanner can judge
 *"where". A row's last change thus yields it exactly.  An earlier one may show a later value early,
 *or be left out because the row has since gone.
 *
 * Changes wait in batches.  A key's are emitted together as its row arrives, so no row is held.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "spanner/key.h"
#include "spanner/record.h"
#include "spanner/replay.h"

#define BATCH_BYTES (4 * 1024 * 1024)
#define BUCKETS 4096
#define VALUE_ABSENT ((ValueKind) 0)

typedef struct Change
{
	RowOp op;
	uint64 position;
	int64 seq;
	bool is_partial;
	SpannerValue *values;
} Change;

typedef struct KeyChanges
{
	Wire identity;
	List *changes; /* NIL once emitted */
	bool is_wanted;
	struct KeyChanges *next; /* in its bucket */
} KeyChanges;

typedef struct Batch
{
	List *keys;	  /* of KeyChanges */
	List *wanted; /* the values of one change for each key to look up */
	KeyChanges *buckets[BUCKETS];
} Batch;

typedef struct Replay
{
	SpannerClient *client;
	const TableQuery *query;
	TableKey key;
	RowReader *reader;

	MemoryContext context; /* of the batch */
	Batch *batch;
} Replay;

static const SpannerValue null_value = {VALUE_NULL};

static KeyChanges *
changes_of(Replay *replay, const SpannerValue *row)
{
	Wire identity = key_identity(&replay->key, row);
	size_t size = wire_size(identity);
	KeyChanges **link =
		&replay->batch->buckets[hash_bytes((const uint8 *) identity.at, (int) size) % BUCKETS];

	for (; *link != NULL; link = &(*link)->next)
	{
		if (wire_size((*link)->identity) == size &&
			memcmp((*link)->identity.at, identity.at, size) == 0)
			return *link;
	}
	*link = palloc(sizeof(KeyChanges));
	**link = (KeyChanges){identity};
	replay->batch->keys = lappend(replay->batch->keys, *link);
	return *link;
}

/* `row` is the key's in the snapshot, or NULL if it has none that matches or none was asked for. */
static void
emit_change(const Replay *replay, Change *change, const SpannerValue *row)
{
	const SpannerType *row_type = replay->key.row_type;

	if (row == NULL && change->op == ROW_UPDATE && replay->query->has_where)
		change->op = ROW_DELETE;
	else if (row == NULL && change->op != ROW_DELETE &&
			 (change->is_partial || replay->query->has_where))
		return;

	for (int i = 0; i < row_type->nfields; i++)
	{
		SpannerValue *value = &change->values[i];

		if (change->op == ROW_DELETE && !row_is_key(replay->key.schema, i))
			*value = null_value;
		else if (row != NULL && (value->kind == VALUE_ABSENT ||
								 record_stands_for(value, &row[i], row_type->fields[i].type)))
			*value = row[i];
	}
	spanner_emit_change(replay->reader, change->values, change->op, change->position, change->seq);
}

static void
emit_key(const Replay *replay, KeyChanges *key, const SpannerValue *row)
{
	MemoryContext batch = MemoryContextSwitchTo(MemoryContextGetParent(replay->context));
	ListCell *cell;

	foreach(cell, key->changes)
		emit_change(replay, lfirst(cell), row);
	key->changes = NIL;
	MemoryContextSwitchTo(batch);
}

static void
look_up(Replay *replay)
{
	SpannerStatement statement = {replay->query->sql, replay->query->params};
	const SpannerType *row_type;
	const SpannerValue *row;
	SpannerStream *rows;

	key_add_condition(&replay->key, replay->batch->wanted, &statement);
	rows = spanner_stream_open(replay->client, &statement, NULL, &row_type);
	if (!spanner_type_equal(row_type, replay->key.row_type))
		wire_malformed("Two queries of one snapshot give a table different columns.");
	while ((row = spanner_stream_next(rows)) != NULL)
	{
		KeyChanges *key = changes_of(replay, row);

		if (!key->is_wanted)
			wire_malformed("A row has a key that was not asked for.");
		run_totals.bytes += (int64) spanner_stream_row_size(rows);
		emit_key(replay, key, row);
	}
	spanner_stream_close(rows);
}

static void
flush(Replay *replay)
{
	ListCell *cell;

	if (replay->batch->wanted != NIL)
		look_up(replay);
	foreach(cell, replay->batch->keys)
		emit_key(replay, lfirst(cell), NULL);
	MemoryContextReset(replay->context);
	replay->batch = palloc0(sizeof(Batch));
}

/* Records list their columns by name or by place, so the search starts after the last find. */
static void
read_values(const Replay *replay, Wire object, SpannerValue *values)
{
	const SpannerType *row_type = replay->key.row_type;
	Wire members = record_contents(object);
	int column = 0;
	Wire name;
	Wire json;

	while (record_next_member(&members, &name, &json))
	{
		for (int tries = row_type->nfields; tries > 0; tries--)
		{
			column = column + 1 < row_type->nfields ? column + 1 : 0;
			if (wire_equals(name, row_type->fields[column].name))
			{
				values[column] = record_value(json, row_type->fields[column].type);
				break;
			}
		}
	}
}

static void
add_change(Replay *replay, const ChangeRecord *record, Wire mod, int64 index)
{
	const SpannerType *row_type = replay->key.row_type;
	Change *change = palloc(sizeof(Change));
	bool needs_row = replay->query->has_where;
	KeyChanges *key;

	*change = (Change){record->op, record->commit - SetEpochTimestamp(),
					   record->sequence << 32 | (index + 1),
					   .values = palloc0(sizeof(SpannerValue) * row_type->nfields)};
	mod = wire_of(pnstrdup(mod.at, wire_size(mod)), strnlen(mod.at, wire_size(mod)));
	read_values(replay, record_member(mod, "keys"), change->values);
	read_values(replay, record_member(mod, "new_values"), change->values);
	for (int i = 0; i < row_type->nfields; i++)
	{
		if (change->values[i].kind != VALUE_ABSENT)
			needs_row |= record_is_doubtful(&change->values[i], row_type->fields[i].type);
		else if (row_is_key(replay->key.schema, i))
			wire_malformed("A change lacks part of its key.");
		else
			needs_row = change->is_partial = true;
	}

	key = changes_of(replay, change->values);
	key->changes = lappend(key->changes, change);
	if (needs_row && change->op != ROW_DELETE && !key->is_wanted)
	{
		key->is_wanted = true;
		replay->batch->wanted = lappend(replay->batch->wanted, change->values);
	}
}

void
spanner_replay(const ChangeStream *stream, Followed *followed, const TableQuery *query,
			   const SpannerRows *rows, TimestampTz after)
{
	Replay replay = {
		stream->client,
		query,
		{stream->dialect, query->schema, rows->row_type},
		spanner_row_reader(rows),
		AllocSetContextCreate(CurrentMemoryContext, "Spanner changes", ALLOCSET_DEFAULT_SIZES),
	};
	MemoryContext caller = MemoryContextSwitchTo(replay.context);
	int max_wanted = key_batch_size(&replay.key, query->params);
	ChangeRecord record;

	replay.batch = palloc0(sizeof(Batch));
	followed_rewind(followed);
	while (followed_next(followed, &record))
	{
		Wire mods = record_contents(record.mods);
		Wire mod;

		CHECK_FOR_INTERRUPTS();
		for (int64 i = 0; record.commit > after && record_next_element(&mods, &mod); i++)
		{
			add_change(&replay, &record, mod, i);
			if (list_length(replay.batch->wanted) == max_wanted ||
				MemoryContextMemAllocated(replay.context, false) > (Size) BATCH_BYTES)
				flush(&replay);
		}
	}
	flush(&replay);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(replay.context);
	rows->request->end_page(rows->request);
}
