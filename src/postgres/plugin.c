/*
 * plugin.c
 *		Our output plugin, which sets changes aside in the process that decodes them.
 *
 * Its callbacks run under a historic snapshot, where no SQL can.  They only copy.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_inherits.h"
#include "replication/logical.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "postgres/plugin.h"

typedef struct LeafEntry
{
	Oid leaf;
	List *tables;	/* a job may list both a partition and its root */
	uint64 checked; /* the generation in which it was last found to be part of them all */
} LeafEntry;

static Intake *intake;

/* Goes up whenever any table's definition may have changed. */
static uint64 generation;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

Intake *
plugin_create_intake(List *tables)
{
	Intake *created = palloc0(sizeof(Intake));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(LeafEntry), .hcxt = CurrentMemoryContext};
	ListCell *cell;

	created->context = CurrentMemoryContext;
	created->scratch =
		AllocSetContextCreate(created->context, "rivet change", ALLOCSET_DEFAULT_SIZES);
	created->tables = tables;
	created->by_leaf =
		hash_create("rivet leaves", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach(cell, tables)
	{
		Captured *table = lfirst(cell);

		for (int i = 0; i < table->leaves->count; i++)
		{
			bool found;
			LeafEntry *entry =
				hash_search(created->by_leaf, &table->leaves->items[i].relid, HASH_ENTER, &found);

			entry->tables = lappend(found ? entry->tables : NIL, table);
			entry->checked = 0;
		}
	}
	return created;
}

void
plugin_use_intake(Intake *new_intake)
{
	intake = new_intake;
}

static void
on_invalidation(Datum argument, Oid relid)
{
	generation++;
}

static void
on_startup(LogicalDecodingContext *context, OutputPluginOptions *options, bool is_init)
{
	if (intake == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the output plugin \"rivet\" works only inside a job's run"),
				errhint("Use rivet_run() on a job with \"cdc\" replication."));
	if (generation == 0)
	{
		generation = 1;
		CacheRegisterRelcacheCallback(on_invalidation, (Datum) 0);
	}
	options->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;
	options->receive_rewrites = true;
}

static void
on_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
}

static void
on_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn)
{
	if (visibility_may_miss(intake->before, transaction->xid))
	{
		MemoryContext caller = MemoryContextSwitchTo(intake->context);

		intake->recent = lappend_oid(intake->recent, transaction->xid);
		MemoryContextSwitchTo(caller);
	}
}

/* The reorder buffer holds large values that changed apart from their tuple, and only for now. */
static HeapTuple
with_own_values(HeapTuple tuple, TupleDesc desc)
{
	Datum *values;
	bool *isnull;
	HeapTuple whole;

	if (tuple == NULL || !HeapTupleHasExternal(tuple))
		return tuple;
	values = palloc(sizeof(Datum) * desc->natts);
	isnull = palloc(sizeof(bool) * desc->natts);
	heap_deform_tuple(tuple, desc, values, isnull);
	for (int i = 0; i < desc->natts; i++)
	{
		void *pointer = DatumGetPointer(values[i]);

		if (!isnull[i] && TupleDescAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL_INDIRECT(pointer))
			values[i] = PointerGetDatum(detoast_external_attr(pointer));
	}
	whole = heap_form_tuple(desc, values, isnull);

	/* Recent releases put the row type's version there, and refuse the tuple after later DDL. */
	ItemPointerSetInvalid(&whole->t_data->t_ctid);
	return whole;
}

/* Whether an update or delete of that time says which row it changed. */
static bool
identity_covers_key(Relation relation, Captured *table)
{
	Oid index = RelationGetReplicaIndex(relation);
	Bitmapset *identity;
	ListCell *cell;

	if (relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
		(OidIsValid(index) && index == table->good_identity))
		return true;
	identity = RelationGetIdentityKeyBitmap(relation);
	foreach(cell, table->key)
	{
		AttrNumber attnum = get_attnum(RelationGetRelid(relation), lfirst(cell));

		if (!bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, identity))
			return false;
	}
	table->good_identity = index;
	return true;
}

/* What happened to a partition before it was attached did not happen to its table. */
static void
check_membership(LeafEntry *entry, Commit commit)
{
	ListCell *cell;

	entry->checked = generation;
	foreach(cell, entry->tables)
	{
		Captured *table = lfirst(cell);

		if (table->relid == entry->leaf ||
			typeInheritsFrom(get_rel_type_id(entry->leaf), get_rel_type_id(table->relid)))
			continue;
		captured_add_upheaval(table, commit, "A partition with rows has been attached.");
		entry->checked = 0;
	}
}

static void
capture(List *tables, Commit commit, Relation relation, ReorderBufferChange *change)
{
	RowOp op = change->action == REORDER_BUFFER_CHANGE_INSERT	? ROW_INSERT
			   : change->action == REORDER_BUFFER_CHANGE_UPDATE ? ROW_UPDATE
																: ROW_DELETE;
	HeapTuple before = compat_decoded_tuple(change->data.tp.oldtuple);
	HeapTuple after =
		with_own_values(compat_decoded_tuple(change->data.tp.newtuple), RelationGetDescr(relation));
	ListCell *cell;

	foreach(cell, tables)
	{
		if (OidIsValid(relation->rd_rel->relrewrite))
			captured_add_upheaval(lfirst(cell), commit, "ALTER TABLE has rewritten it.");
		else if (op != ROW_INSERT && !identity_covers_key(relation, lfirst(cell)))
			captured_add_upheaval(lfirst(cell), commit,
								  "Rows changed while its replica identity lacked the key.");
		else
			intake->bytes +=
				captured_add(lfirst(cell), commit, op, RelationGetRelid(relation), before, after);
	}
}

static void
on_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
		  ReorderBufferChange *change)
{
	Oid leaf = OidIsValid(relation->rd_rel->relrewrite) ? relation->rd_rel->relrewrite
														: RelationGetRelid(relation);
	Commit commit = {transaction->final_lsn, transaction->xid};
	LeafEntry *entry = hash_search(intake->by_leaf, &leaf, HASH_FIND, NULL);
	MemoryContext caller;

	if (entry == NULL)
		return;
	caller = MemoryContextSwitchTo(intake->scratch);
	if (entry->checked != generation)
		check_membership(entry, commit);
	capture(entry->tables, commit, relation, change);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(intake->scratch);
}

static void
on_truncate(LogicalDecodingContext *context, ReorderBufferTXN *transaction, int nrelations,
			Relation relations[], ReorderBufferChange *change)
{
	Commit commit = {transaction->final_lsn, transaction->xid};
	ListCell *cell;

	foreach(cell, intake->tables)
	{
		Captured *table = lfirst(cell);
		int emptied = 0;

		for (int i = 0; i < nrelations; i++)
		{
			if (leaves_find(table->leaves, RelationGetRelid(relations[i])) == NULL)
				continue;
			captured_add_truncated_file(table, relations[i]->rd_rel->relfilenode);
			emptied++;
		}
		if (emptied == 0)
			continue;
		if (emptied < table->leaves->count)
			captured_add_upheaval(table, commit, "Some of its partitions were truncated.");
		intake->bytes += captured_add(table, commit, ROW_TRUNCATE, InvalidOid, NULL, NULL);
	}
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	callbacks->startup_cb = on_startup;
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->commit_cb = on_commit;
}
