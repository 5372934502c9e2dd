/*
 * sink.c
 *		Writing to a table of this database.
 *
 * Rows that can only be inserts go straight to the heap as they arrive, if the table is plain.  All
 * others are staged and applied at the end, so that a slow source holds no row locks.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/comment.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/text.h"
#include "postgres/advice.h"
#include "postgres/apply.h"
#include "postgres/convert.h"
#include "postgres/create.h"
#include "postgres/heap_writer.h"
#include "postgres/names.h"
#include "postgres/sink.h"
#include "postgres/statement.h"
#include "row/state.h"
#include "postgres/digest.h"

#define MEMO_CREATED "created"

typedef struct ColumnPlan
{
	int source_index; /* -1 if the source has dropped it */
	bool is_varlena;  /* in the source */
	Conversion *conversion;
} ColumnPlan;

typedef struct PostgresSink
{
	Sink base;
	RangeVar *name;

	MemoryContext context;
	RowSchema *source;
	Outline *outline;
	Target *target;
	bool is_new;   /* this run created the table */
	bool is_empty; /* it was found without rows, so that there are none to update or delete */
	bool is_keyed; /* rows are matched by key, or a new table gets one */
	ColumnPlan *plan;
	Row row; /* in the target's types */

	/* Rows go to the writer while there is one, and else to the stage. */
	HeapWriter *writer;
	Stage *stage;
	bool has_rows;

	KeyOrder *order; /* NULL if it is of no use, or once a key has failed to rise */
	List *key_shapes;
	bool has_null_keys;

	Stage *spared; /* in MODE_REPLACE, the dead letters whose older versions are to stay */

	/* From a cdc source.  A staged row's number is doubled, and odd if it is a delete. */
	bool has_deleted;
	bool was_truncated;
} PostgresSink;

/* By OID, so that a table which someone else has put in its place does not pass for it. */
static char *
creation_memo(Oid relid)
{
	return psprintf("%u", relid);
}

static char *
creation_comment(const Sink *sink)
{
	return psprintf("created by rivet job %s", quote_literal_cstr(sink->job));
}

/* A restored table has another OID, but keeps its comment. */
static bool
was_created_by_job(const Sink *sink, Oid relid)
{
	const char *created = state_get(sink->memo, MEMO_CREATED);

	return created != NULL &&
		   (text_equal(created, creation_memo(relid)) ||
			text_equal(GetComment(relid, RelationRelationId, 0), creation_comment(sink)));
}

/* Keeps runs of different jobs from adding the same key.  Blocks neither readers nor writers. */
static void
wait_for_other_jobs(const Target *target)
{
	LockDatabaseObject(RelationRelationId, target->relid, 0, ExclusiveLock);
}

static bool
claim_if_empty(const Target *target)
{
	if (target_has_more_rows(target, 0))
		return false;
	wait_for_other_jobs(target);
	return !target_has_more_rows(target, 0);
}

/* The source has locked by now whatever it reads, through views too. */
static void
refuse_target_as_source(const Sink *sink, Oid relid)
{
	Relation table = relation_open(relid, NoLock);

	if ((sink->mode != MODE_UPSERT || sink->has_deletes) &&
		CheckRelationLockedByMe(table, AccessShareLock, false))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("job \"%s\" reads its own target \"%s\"", sink->job, sink->target),
				errdetail("In mode \"%s\" it would %s rows of its source.",
						  sink_mode_names[sink->mode],
						  sink->mode == MODE_APPEND ? "repeat" : "delete"),
				errhint("Write to another table, or use \"mode\": \"upsert\"."));
	relation_close(table, NoLock);
}

static void
check_may_replace(PostgresSink *self)
{
	Sink *sink = &self->base;

	self->is_empty =
		sink->is_dry ? !target_has_more_rows(self->target, 0) : claim_if_empty(self->target);
	sink->target_is_empty = self->is_empty;
	if (was_created_by_job(sink, self->target->relid))
		return;
	if (!self->is_empty)
		sink_check_may_empty(sink);
	else if (sink->has_deletes)
		sink->memo = state_put(sink->memo, MEMO_CREATED, creation_memo(self->target->relid));
	else
		sink_warn_fills_once(sink);
}

static AclMode
needed_rights(const PostgresSink *self)
{
	AclMode rights = ACL_INSERT;

	if (self->is_keyed)
		rights |= ACL_SELECT | ACL_UPDATE;
	if (self->base.mode == MODE_REPLACE || self->base.has_deletes)
		rights |= ACL_SELECT | ACL_DELETE;
	return rights;
}

static Oid
find_or_create(PostgresSink *self, RowSchema *schema)
{
	Sink *sink = &self->base;
	Oid relid = RangeVarGetRelid(self->name, RowExclusiveLock, true);

	if (OidIsValid(relid))
	{
		refuse_target_as_source(sink, relid);
		return relid;
	}

	sink_check_may_create(sink);
	if (sink->is_dry)
		return InvalidOid;
	relid = create_table(self->name, schema, sink->mode != MODE_APPEND);
	LockRelationOid(relid, RowExclusiveLock);
	CreateComments(relid, RelationRelationId, 0, creation_comment(sink));
	sink->memo = state_put(sink->memo, MEMO_CREATED, creation_memo(relid));
	self->is_new = self->is_empty = sink->target_is_empty = true;
	return relid;
}

static void
plan_columns(PostgresSink *self)
{
	const RowSchema *schema = self->target->schema;

	self->plan = palloc(sizeof(ColumnPlan) * schema->ncolumns);
	self->row.values = palloc(sizeof(Datum) * schema->ncolumns);
	self->row.isnull = palloc(sizeof(bool) * schema->ncolumns);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		const RowColumn *to = &schema->columns[i];
		const RowColumn *from;

		self->plan[i] = (ColumnPlan){to->source_index};
		if (to->source_index < 0)
			continue;
		from = &self->source->columns[to->source_index];
		self->plan[i].is_varlena = get_typlen(from->typid) == -1;
		self->plan[i].conversion = conversion_plan(from, to);
	}
}

/* Called again once the table has been altered.  The columns and their types stay the same. */
static void
open_target(PostgresSink *self)
{
	SinkMode mode = self->base.mode;

	self->target = target_open(self->outline, self->source, mode == MODE_REPLACE);
	self->is_keyed =
		mode == MODE_UPSERT || (mode == MODE_REPLACE && self->target->schema->nkeys > 0);
	if (self->outline->pending != NULL)
		return;
	if (self->is_keyed)
		target_check_key(self->target);
	target_check_rights(self->target, needed_rights(self));
}

static void
postgres_sink_open(Sink *sink, RowSchema *schema)
{
	PostgresSink *self = (PostgresSink *) sink;
	Oid relid;

	if (!sink->is_dry)
		PreventCommandIfReadOnly("a job that writes to a table");
	create_check_names(schema);

	self->context = CurrentMemoryContext;
	self->source = schema;
	relid = find_or_create(self, schema);
	if (!OidIsValid(relid))
		return;
	self->outline = outline_plan(sink, relid, schema, self->is_new);
	open_target(self);
	if ((sink->mode == MODE_REPLACE || (sink->has_deletes && !sink->resuming)) && !self->is_new)
		check_may_replace(self);

	plan_columns(self);
	self->stage = stage_create(self->target->schema);
	self->spared = NULL;
}

/* Waits for the first row, so that a run without any does next to nothing. */
static void
choose_path(PostgresSink *self)
{
	const Target *target = self->target;
	MemoryContext caller = MemoryContextSwitchTo(self->context);
	bool is_direct = target->is_plain && self->outline->pending == NULL;

	if (self->base.mode == MODE_REPLACE || (self->base.has_deletes && !self->is_new))
		is_direct = is_direct && self->is_empty;
	else if (self->base.mode == MODE_UPSERT && self->is_new)
		/* A subscriber must not get the repeats that create_key() would delete. */
		is_direct = is_direct && !target->is_published;
	else if (self->base.mode == MODE_UPSERT)
		is_direct = is_direct && claim_if_empty(target);

	/* Only a subtransaction survives a constraint, and none can span the source's read. */
	if (is_direct && (self->base.letters == NULL || self->is_new))
		self->writer = heap_writer_begin(target, self->is_new);
	if (self->is_keyed && !(self->writer != NULL && self->is_empty))
		self->order = key_order_create(target->schema);
	self->has_rows = true;
	MemoryContextSwitchTo(caller);
}

static void
end_writer(PostgresSink *self)
{
	if (self->writer != NULL)
		heap_writer_end(self->writer);
	self->writer = NULL;
}

static void
convert_row(PostgresSink *self, const Row *row)
{
	int ncolumns = self->target->schema->ncolumns;

	for (int i = 0; i < ncolumns; i++)
	{
		const ColumnPlan *plan = &self->plan[i];
		Datum *value = &self->row.values[i];
		bool *isnull = &self->row.isnull[i];

		if (unlikely(plan->source_index < 0))
		{
			*isnull = true;
			continue;
		}
		*value = row->values[plan->source_index];
		*isnull = row->isnull[plan->source_index];

		/* Buffers are bounded by size, which a pointer into another table would hide. */
		if (plan->is_varlena && !*isnull && VARATT_IS_EXTERNAL(DatumGetPointer(*value)))
			*value =
				PointerGetDatum(detoast_external_attr((struct varlena *) DatumGetPointer(*value)));
		if (plan->conversion != NULL)
			conversion_apply(plan->conversion, self->source, row, plan->source_index, value,
							 isnull);
	}
	self->row.number = row->number;
}

/* A new table's key columns are NOT NULL until a row says otherwise: adding that takes a scan. */
static void
allow_null_keys(PostgresSink *self)
{
	bool was_writing = self->writer != NULL;

	end_writer(self);
	create_allow_null_keys(self->target);
	if (was_writing)
		self->writer = heap_writer_begin(self->target, true);
}

static void
note_key_shape(PostgresSink *self)
{
	const RowSchema *schema = self->target->schema;
	Bitmapset *shape = NULL;
	MemoryContext caller;
	ListCell *cell;

	for (int i = 0; i < schema->nkeys; i++)
	{
		if (self->row.isnull[schema->keys[i]])
			shape = bms_add_member(shape, i);
	}
	foreach(cell, self->key_shapes)
	{
		if (shape == lfirst(cell) || bms_equal(shape, lfirst(cell)))
			return;
	}

	caller = MemoryContextSwitchTo(self->context);
	self->key_shapes = lappend(self->key_shapes, bms_copy(shape));
	if (shape != NULL && self->is_new && !self->has_null_keys)
		allow_null_keys(self);
	self->has_null_keys |= shape != NULL;
	MemoryContextSwitchTo(caller);
}

/* What is staged so far is void, and the rows that follow replace the table's. */
static void
note_truncate(PostgresSink *self)
{
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	stage_free(self->stage);
	self->stage = stage_create(self->target->schema);
	self->was_truncated = true;
	MemoryContextSwitchTo(caller);
}

/* A key that could not be converted is NULL by now, and names no row of the target. */
static void
spare_older_version(PostgresSink *self)
{
	const RowSchema *schema = self->target->schema;
	MemoryContext caller;

	if (self->base.mode != MODE_REPLACE || !self->is_keyed || self->is_empty)
		return;
	for (int i = 0; i < schema->nkeys; i++)
	{
		if (self->row.isnull[schema->keys[i]])
			return;
	}
	note_key_shape(self);
	caller = MemoryContextSwitchTo(self->context);
	if (self->spared == NULL)
		self->spared = stage_create(schema);
	MemoryContextSwitchTo(caller);
	stage_put(self->spared, &self->row);
}

static void
postgres_sink_write(Sink *sink, const Row *row)
{
	PostgresSink *self = (PostgresSink *) sink;

	if (unlikely(row->op == ROW_TRUNCATE))
	{
		note_truncate(self);
		return;
	}
	if (!self->has_rows)
		choose_path(self);
	convert_row(self, row);
	if (unlikely(row_is_rejected()))
	{
		spare_older_version(self);
		return;
	}
	if (sink->letters != NULL && !self->is_new)
		self->row.number = 2 * letters_take_ticket(sink->letters) + (row->op == ROW_DELETE);
	else if (sink->has_deletes)
		self->row.number = 2 * row->number + (row->op == ROW_DELETE);
	self->has_deleted |= row->op == ROW_DELETE;
	if (self->is_keyed)
		note_key_shape(self);

	/* While keys rise, none repeats. */
	if (self->order != NULL && key_order_advance(self->order, &self->row) <= 0)
	{
		self->order = NULL;
		end_writer(self);
	}

	if (self->writer != NULL)
		heap_writer_put(self->writer, &self->row);
	else
		stage_put(self->stage, &self->row);
}

static void
keep_last_rows(PostgresSink *self)
{
	Stage *all = self->stage;
	char *repeated;

	if (self->order != NULL || stage_count(all) == 0)
		return;
	self->stage = stage_last_by_key(all, &repeated);
	stage_free(all);
}

static bool
target_repeats_keys(const Target *target, bool has_null_keys)
{
	if (target->key_is_unique && !has_null_keys)
		return false;
	return statement_run(psprintf("SELECT FROM %s GROUP BY %s HAVING pg_catalog.count(*) "
								  "OPERATOR(pg_catalog.>) 1 LIMIT 1",
								  target->name, target_key_list(target)),
						 NULL) > 0;
}

static void
prune_sparing(PostgresSink *self, Stage *rows)
{
	const Row *row;

	stage_rewind(rows);
	while ((row = stage_next(rows)) != NULL)
		stage_put(self->spared, row);
	apply_prune(self->target, self->spared, self->key_shapes);
}

/* By difference where a key names one row on each side.  No row of the source is left out. */
static void
replace_rows(PostgresSink *self)
{
	const Target *target = self->target;
	bool by_key = self->is_keyed && (stage_count(self->stage) > 0 || self->spared != NULL);
	Stage *rows = self->stage;
	char *repeated = NULL;

	if (by_key && self->order == NULL)
		rows = stage_last_by_key(self->stage, &repeated);
	if (repeated != NULL && target->key_is_unique && !self->has_null_keys)
		target_refuse_repeated_key(target, psprintf("Key %s is duplicated.", repeated));

	wait_for_other_jobs(target);
	if (by_key && repeated == NULL && !target_repeats_keys(target, self->has_null_keys))
	{
		if (self->spared != NULL)
			prune_sparing(self, rows);
		apply_by_key(target, rows, self->key_shapes, self->spared == NULL);
	}
	else
		apply_rewrite(target, self->stage);
	if (rows != self->stage)
		stage_free(rows);
	if (self->spared != NULL)
		stage_free(self->spared);
}

/* Each key is staged once by now.  Leaves the rows that are not deletes. */
static void
take_out_deletes(PostgresSink *self)
{
	Stage *all = self->stage;
	Stage *deletes = stage_create(self->target->schema);
	const Row *row;

	self->stage = stage_create(self->target->schema);
	stage_rewind(all);
	while ((row = stage_next(all)) != NULL)
		stage_put(row->number % 2 == 1 ? deletes : self->stage, row);
	stage_free(all);

	wait_for_other_jobs(self->target);
	if (!self->was_truncated)
		apply_delete(self->target, deletes, self->key_shapes);
	stage_free(deletes);
}

static char *
postgres_sink_prepare(Sink *sink)
{
	PostgresSink *self = (PostgresSink *) sink;

	end_writer(self);
	if (sink->mode == MODE_UPSERT)
		keep_last_rows(self);
	if (self->outline->pending != NULL)
	{
		outline_apply(self->outline, sink);
		open_target(self);
	}

	/* A new table has no constraint that the source lacks. */
	self->target->letters = self->is_new ? NULL : sink->letters;
	if (self->has_deleted)
		take_out_deletes(self);
	if (sink->mode == MODE_APPEND || self->is_empty)
		apply_insert(self->target, self->stage);
	else if (sink->mode == MODE_REPLACE || self->was_truncated)
		replace_rows(self);
	else if (stage_count(self->stage) > 0)
	{
		wait_for_other_jobs(self->target);
		apply_by_key(self->target, self->stage, self->key_shapes, false);
	}
	stage_free(self->stage);

	if (self->is_new && self->is_keyed)
		create_key(self->target, self->has_null_keys, sink->mode == MODE_UPSERT);
	return NULL;
}

static Side *
inspect(Sink *sink)
{
	return digest_target_side(((PostgresSink *) sink)->name);
}

static void
postgres_sink_explain(Sink *sink)
{
	PostgresSink *self = (PostgresSink *) sink;

	if (self->target == NULL)
		advise_on_new_target(self->name, self->source, sink->mode != MODE_APPEND);
	else
		advise_on_target(self->target, self->outline, self->source,
						 sink->mode == MODE_APPEND || self->is_empty);
}

static const SinkOps postgres_sink_ops = {
	.name = "a PostgreSQL sink",
	.modes = MODE_BIT(MODE_REPLACE) | MODE_BIT(MODE_UPSERT) | MODE_BIT(MODE_APPEND),
	.keyed_mode = MODE_UPSERT,
	.open = postgres_sink_open,
	.write = postgres_sink_write,
	.prepare = postgres_sink_prepare,
	.explain = postgres_sink_explain,
	.inspect = inspect,
};

Sink *
postgres_sink_define(Server *server, Config *config)
{
	PostgresSink *self = palloc0(sizeof(PostgresSink));
	RangeVar *name = postgres_target_name(config);

	self->name = name;
	self->base.ops = &postgres_sink_ops;
	self->base.target = quote_qualified_identifier(name->schemaname, name->relname);
	return &self->base;
}
