/*
 * sink_prepare.c
 *		Once the source has ended: what each mode does with the staged rows.
 */
#include "postgres.h"

#include "postgres/apply.h"
#include "postgres/create.h"
#include "postgres/sink_internal.h"
#include "postgres/statement.h"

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

	target_wait_for_other_jobs(target);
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

	target_wait_for_other_jobs(self->target);
	if (!self->was_truncated)
		apply_delete(self->target, deletes, self->key_shapes);
	stage_free(deletes);
}

char *
postgres_sink_prepare(Sink *sink)
{
	PostgresSink *self = (PostgresSink *) sink;

	postgres_sink_end_writer(self);
	if (sink->mode == MODE_UPSERT)
		keep_last_rows(self);
	if (self->outline->pending != NULL)
	{
		outline_apply(self->outline, sink);
		postgres_sink_open_target(self);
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
		target_wait_for_other_jobs(self->target);
		apply_by_key(self->target, self->stage, self->key_shapes, false);
	}
	stage_free(self->stage);

	if (self->is_new && self->is_keyed)
		create_key(self->target, self->has_null_keys, sink->mode == MODE_UPSERT);
	return NULL;
}
