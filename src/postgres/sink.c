/*
 * sink.c
 *		Writing to a table of this database: finding or creating it, and what the job may do to it.
 *
 * Rows that can only be inserts go straight to the heap as they arrive, if the table is plain.  All
 * others are staged and applied at the end, so that a slow source holds no row locks.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/comment.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "base/text.h"
#include "postgres/advice.h"
#include "postgres/create.h"
#include "postgres/digest.h"
#include "postgres/names.h"
#include "postgres/sink.h"
#include "postgres/sink_internal.h"
#include "row/state.h"

#define MEMO_CREATED "created"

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
		sink->is_dry ? !target_has_more_rows(self->target, 0) : target_claim_if_empty(self->target);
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

void
postgres_sink_open_target(PostgresSink *self)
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
	postgres_sink_open_target(self);
	if ((sink->mode == MODE_REPLACE || (sink->has_deletes && !sink->resuming)) && !self->is_new)
		check_may_replace(self);

	postgres_sink_plan_columns(self);
	self->stage = stage_create(self->target->schema);
	self->spared = NULL;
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
