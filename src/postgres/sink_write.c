/*
 * sink_write.c
 *		Taking a row: converting it, and passing it to the target's heap or to the stage.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/lsyscache.h"

#include "postgres/convert.h"
#include "postgres/create.h"
#include "postgres/sink_internal.h"

struct ColumnPlan
{
	int source_index; /* -1 if the source has dropped it */
	bool is_varlena;  /* in the source */
	Conversion *conversion;
};

void
postgres_sink_plan_columns(PostgresSink *self)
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
		is_direct = is_direct && target_claim_if_empty(target);

	/* Only a subtransaction survives a constraint, and none can span the source's read. */
	if (is_direct && (self->base.letters == NULL || self->is_new))
		self->writer = heap_writer_begin(target, self->is_new);
	if (self->is_keyed && !(self->writer != NULL && self->is_empty))
		self->order = key_order_create(target->schema);
	self->has_rows = true;
	MemoryContextSwitchTo(caller);
}

void
postgres_sink_end_writer(PostgresSink *self)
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

	postgres_sink_end_writer(self);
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

void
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
		postgres_sink_end_writer(self);
	}

	if (self->writer != NULL)
		heap_writer_put(self->writer, &self->row);
	else
		stage_put(self->stage, &self->row);
}
