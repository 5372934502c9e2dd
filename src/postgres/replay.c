/*
 * replay.c
 *		From captured changes to the rows that a source selects.
 *
 * Each tuple is first put in the layout of the root table, where "where" can be judged.  A change
 * has two sequence numbers, since a new key is a delete and then an insert.
 */
#include "postgres.h"

#include "access/attmap.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "postgres/replay.h"
#include "postgres/scan.h"
#include "row/feed.h"

typedef struct LeafLayout
{
	TupleDesc desc;
	AttrMap *from_leaf; /* NULL if it is the root's own */
	Datum *values;
	bool *isnull;
	bool key_is_deferrable;
} LeafLayout;

struct Replay
{
	const Selection *selection;
	ReadRequest *request;
	MemoryContext context;
	Snapshot snapshot;

	TupleDesc root;
	int *places; /* of each selected column in the root */
	ExprState *condition;
	ExprContext *evaluation;
	MemoryContext scratch; /* for one change, which may be two rows */

	List *read;		   /* the places that are selected, or in the condition */
	List *toastable;   /* those of them whose values can be in the TOAST table */
	SPIPlanPtr lookup; /* of `read`, by key; NULL until one is needed */

	Oid leaf; /* of the last change */
	LeafLayout *layout;
	List *leaves;
	List *layouts;

	TupleTableSlot *before;
	TupleTableSlot *after;
	Row row;
};

Expr *
replay_condition(const Selection *selection)
{
	Query *query = scan_analyze(selection_sql(selection, "", NULL));
	Bitmapset *columns = NULL;
	Expr *condition;

	if (query->jointree->quals == NULL)
		return NULL;
	condition = query->hasSubLinks ? NULL : expression_planner((Expr *) query->jointree->quals);
	pull_varattnos((Node *) condition, 1, &columns);
	if (condition == NULL || contain_mutable_functions((Node *) condition) ||
		(columns != NULL && bms_next_member(columns, -1) + FirstLowInvalidHeapAttributeNumber <= 0))
		feed_refuse_condition();
	return condition;
}

static void
plan_columns(Replay *replay, Expr *condition)
{
	const RowSchema *schema = replay->selection->schema;
	Bitmapset *read = NULL;
	int member = -1;

	pull_varattnos((Node *) condition, 1, &read);
	replay->places = palloc(sizeof(int) * schema->ncolumns);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		AttrNumber attnum = get_attnum(replay->selection->relid, schema->columns[i].name);

		replay->places[i] = attnum - 1;
		read = bms_add_member(read, attnum - FirstLowInvalidHeapAttributeNumber);
	}
	while ((member = bms_next_member(read, member)) >= 0)
	{
		int place = member + FirstLowInvalidHeapAttributeNumber - 1;

		replay->read = lappend_int(replay->read, place);
		if (TupleDescAttr(replay->root, place)->attlen == -1)
			replay->toastable = lappend_int(replay->toastable, place);
	}
}

static TupleDesc
copy_descriptor(Oid relid)
{
	Relation table = relation_open(relid, NoLock);
	TupleDesc desc = CreateTupleDescCopyConstr(RelationGetDescr(table));

	relation_close(table, NoLock);
	return desc;
}

Replay *
replay_begin(const Selection *selection, Snapshot snapshot, ReadRequest *request)
{
	Replay *replay = palloc0(sizeof(Replay));
	Expr *condition = replay_condition(selection);

	*replay = (Replay){selection, request, CurrentMemoryContext, snapshot,
					   copy_descriptor(selection->relid)};
	plan_columns(replay, condition);
	replay->before = MakeSingleTupleTableSlot(replay->root, &TTSOpsVirtual);
	replay->after = MakeSingleTupleTableSlot(replay->root, &TTSOpsVirtual);
	replay->condition = ExecInitQual(make_ands_implicit(condition), NULL);
	replay->evaluation = CreateStandaloneExprContext();
	replay->scratch =
		AllocSetContextCreate(replay->context, "rivet lookup", ALLOCSET_DEFAULT_SIZES);
	ExecStoreVirtualTuple(replay->before);
	ExecStoreVirtualTuple(replay->after);
	replay->row.values = palloc0(sizeof(Datum) * selection->schema->ncolumns);
	replay->row.isnull = palloc0(sizeof(bool) * selection->schema->ncolumns);

	SPI_connect();
	MemoryContextSwitchTo(replay->context);
	return replay;
}

int64
replay_end(Replay *replay)
{
	SPI_finish();
	FreeExprContext(replay->evaluation, true);
	return replay->row.number;
}

static bool
has_deferrable_key(const RowSchema *schema, Oid leaf)
{
	Relation table = relation_open(leaf, NoLock);
	bool found = false;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		for (int i = 0; !index->rd_index->indimmediate && i < schema->nkeys; i++)
			found |= index->rd_index->indkey.values[0] ==
					 get_attnum(leaf, schema->columns[schema->keys[i]].name);
		index_close(index, AccessShareLock);
	}
	relation_close(table, NoLock);
	return found;
}

static LeafLayout *
layout_of(Replay *replay, Oid leaf)
{
	LeafLayout *layout;
	ListCell *cell;

	foreach(cell, replay->leaves)
	{
		if (lfirst_oid(cell) == leaf)
			return list_nth(replay->layouts, foreach_current_index(cell));
	}
	layout = palloc(sizeof(LeafLayout));
	layout->desc = copy_descriptor(leaf);
	layout->from_leaf = compat_attribute_map(layout->desc, replay->root);
	layout->values = palloc(sizeof(Datum) * layout->desc->natts);
	layout->isnull = palloc(sizeof(bool) * layout->desc->natts);
	layout->key_is_deferrable = has_deferrable_key(replay->selection->schema, leaf);
	replay->leaves = lappend_oid(replay->leaves, leaf);
	replay->layouts = lappend(replay->layouts, layout);
	return layout;
}

static void
unpack(const LeafLayout *layout, HeapTupleHeader header, TupleTableSlot *slot)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};

	if (layout->from_leaf == NULL)
	{
		heap_deform_tuple(&tuple, layout->desc, slot->tts_values, slot->tts_isnull);
		return;
	}
	heap_deform_tuple(&tuple, layout->desc, layout->values, layout->isnull);
	for (int i = 0; i < layout->from_leaf->maplen; i++)
	{
		int place = layout->from_leaf->attnums[i] - 1;

		slot->tts_isnull[i] = place < 0 || layout->isnull[place];
		slot->tts_values[i] = place < 0 ? (Datum) 0 : layout->values[place];
	}
}

static int
key_place(const Replay *replay, int key)
{
	return replay->places[replay->selection->schema->keys[key]];
}

static SPIPlanPtr
prepare_lookup(const Replay *replay)
{
	const RowSchema *schema = replay->selection->schema;
	Oid *types = palloc(sizeof(Oid) * schema->nkeys);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, replay->read)
		appendStringInfo(
			&sql, "%s %s", sql.len == 0 ? "SELECT" : ",",
			quote_identifier(NameStr(TupleDescAttr(replay->root, lfirst_int(cell))->attname)));
	appendStringInfo(&sql, " FROM %s", replay->selection->from);
	for (int i = 0; i < schema->nkeys; i++)
	{
		const RowColumn *key = &schema->columns[schema->keys[i]];

		types[i] = key->typid;
		appendStringInfoString(&sql, i == 0 ? " WHERE " : " AND ");
		generate_operator_clause(&sql, quote_identifier(key->name), key->typid,
								 lookup_type_cache(key->typid, TYPECACHE_EQ_OPR)->eq_opr,
								 psprintf("$%d", i + 1), key->typid);
	}
	return SPI_prepare(sql.data, schema->nkeys, types);
}

static bool
is_unlogged_value(const TupleTableSlot *slot, int place)
{
	return !slot->tts_isnull[place] && VARATT_IS_EXTERNAL(DatumGetPointer(slot->tts_values[place]));
}

/*
 * Fills in the slot's unlogged values, or all, from the row that has its key now.  Returns false if
 * there is none.
 */
static bool
look_up(Replay *replay, TupleTableSlot *slot, bool all)
{
	int nkeys = replay->selection->schema->nkeys;
	Datum *keys = MemoryContextAlloc(replay->scratch, sizeof(Datum) * nkeys);
	char *nulls = MemoryContextAlloc(replay->scratch, nkeys);
	ListCell *cell;

	for (int i = 0; i < nkeys; i++)
	{
		keys[i] = slot->tts_values[key_place(replay, i)];
		nulls[i] = slot->tts_isnull[key_place(replay, i)] ? 'n' : ' ';
	}
	if (replay->lookup == NULL)
		replay->lookup = prepare_lookup(replay);
	SPI_execute_snapshot(replay->lookup, keys, nulls, replay->snapshot, InvalidSnapshot, true,
						 false, 1);

	MemoryContextSwitchTo(replay->scratch);
	foreach(cell, SPI_processed > 0 ? replay->read : NIL)
	{
		int place = lfirst_int(cell);
		Form_pg_attribute column = TupleDescAttr(replay->root, place);
		Datum value;

		if (!all && !(column->attlen == -1 && is_unlogged_value(slot, place)))
			continue;
		value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc,
							  foreach_current_index(cell) + 1, &slot->tts_isnull[place]);
		slot->tts_values[place] = slot->tts_isnull[place]
									  ? (Datum) 0
									  : datumCopy(value, column->attbyval, column->attlen);
	}
	SPI_freetuptable(SPI_tuptable);
	MemoryContextSwitchTo(replay->context);
	return SPI_processed > 0;
}

/*
 * The WAL leaves out a large value that an update did not touch, unless it is in the identity.
 * Returns false if the row has since gone, in which case a later change says so.
 */
static bool
complete_row(Replay *replay, bool has_before)
{
	bool incomplete = false;
	ListCell *cell;

	foreach(cell, replay->toastable)
	{
		int place = lfirst_int(cell);

		if (!is_unlogged_value(replay->after, place))
			continue;
		if (has_before && !replay->before->tts_isnull[place])
			replay->after->tts_values[place] = replay->before->tts_values[place];
		else
			incomplete = true;
	}
	return !incomplete || look_up(replay, replay->after, false);
}

static bool
key_has_changed(const Replay *replay)
{
	for (int i = 0; i < replay->selection->schema->nkeys; i++)
	{
		int place = key_place(replay, i);
		Form_pg_attribute key = TupleDescAttr(replay->root, place);

		if (replay->before->tts_isnull[place] != replay->after->tts_isnull[place])
			return true;
		if (!replay->after->tts_isnull[place] &&
			!(key->attlen == -1 && is_unlogged_value(replay->after, place)) &&
			!datum_image_eq(replay->before->tts_values[place], replay->after->tts_values[place],
							key->attbyval, key->attlen))
			return true;
	}
	return false;
}

/* A delete has only its key, and a truncate nothing. */
static void
emit(Replay *replay, const Change *change, RowOp op, const TupleTableSlot *slot)
{
	const RowSchema *schema = replay->selection->schema;
	Row *row = &replay->row;

	row->op = op;
	row->is_marker = op == ROW_DELETE || op == ROW_TRUNCATE;
	row->position = change->commit.lsn;
	row->seq = 2 * change->ordinal - (slot == replay->before);
	row->number++;
	for (int i = 0; i < schema->ncolumns; i++)
	{
		bool wanted = !row->is_marker || (op == ROW_DELETE && row_is_key(schema, i));

		row->isnull[i] = !wanted || slot->tts_isnull[replay->places[i]];
		row->values[i] = wanted ? slot->tts_values[replay->places[i]] : (Datum) 0;
	}
	replay->request->emit(replay->request, row);
}

static bool
matches(Replay *replay, TupleTableSlot *slot)
{
	replay->evaluation->ecxt_scantuple = slot;
	return ExecQualAndReset(replay->condition, replay->evaluation);
}

/* Under a deferrable constraint, another row may have taken the key before this one left it. */
static void
give_up_key(Replay *replay, const Change *change)
{
	bool is_taken = replay->layout->key_is_deferrable && look_up(replay, replay->before, true) &&
					matches(replay, replay->before);

	emit(replay, change, is_taken ? ROW_UPDATE : ROW_DELETE, replay->before);
}

static void
replay_new_version(Replay *replay, const Change *change)
{
	bool has_moved = change->before != NULL && key_has_changed(replay);
	bool is_new = change->op == ROW_INSERT || has_moved;
	bool is_whole = change->op == ROW_INSERT || complete_row(replay, change->before != NULL);

	if (has_moved)
		give_up_key(replay, change);
	if (!is_whole)
		return;

	/* The old version may have matched, and the WAL does not say. */
	if (matches(replay, replay->after))
		emit(replay, change, is_new ? ROW_INSERT : ROW_UPDATE, replay->after);
	else if (!is_new)
		emit(replay, change, ROW_DELETE, replay->after);
}

void
replay_change(Replay *replay, const Change *change)
{
	if (change->op == ROW_TRUNCATE)
	{
		emit(replay, change, ROW_TRUNCATE, replay->after);
		return;
	}
	if (change->leaf != replay->leaf)
	{
		replay->layout = layout_of(replay, change->leaf);
		replay->leaf = change->leaf;
	}
	if (change->before != NULL)
		unpack(replay->layout, change->before, replay->before);
	if (change->op == ROW_DELETE)
		give_up_key(replay, change);
	else
	{
		unpack(replay->layout, change->after, replay->after);
		replay_new_version(replay, change);
	}
	MemoryContextReset(replay->scratch);
}
