/*
 * outline.c
 *		A target's columns as they will be once they have followed the source's changes.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/sysattr.h"
#include "catalog/catalog.h"
#include "catalog/pg_class.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "postgres/create.h"
#include "postgres/outline.h"
#include "postgres/statement.h"
#include "row/drift.h"

typedef struct Outliner
{
	Outline *outline;
	Relation table;
	Drift *drift;
	StringInfo clauses;
	const char *first_change; /* for messages: 'has no column "c"' */
} Outliner;

static void
check_kind(const Outline *outline, Relation table)
{
	char kind = table->rd_rel->relkind;

	if (IsSystemRelation(table) || table->rd_rel->relpersistence == RELPERSISTENCE_TEMP ||
		(kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_VIEW &&
		 kind != RELKIND_FOREIGN_TABLE))
		create_refuse_kind(outline->name);
}

static RowSchema *
describe_table(Relation table, int spare_columns)
{
	TupleDesc desc = RelationGetDescr(table);
	RowSchema *schema = row_schema_create(desc->natts + spare_columns);

	schema->ncolumns = 0;
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		RowColumn *column;

		if (attribute->attisdropped)
			continue;
		column = row_schema_set(schema, schema->ncolumns++, NameStr(attribute->attname),
								attribute->atttypid, attribute->atttypmod);
		column->collation = attribute->attcollation;
		column->not_null = attribute->attnotnull;
		column->source_index = i;
	}
	return schema;
}

static Form_pg_attribute
attribute_of(const Outliner *self, const RowColumn *column)
{
	return TupleDescAttr(RelationGetDescr(self->table), column->source_index);
}

static PlainType
type_of(const RowColumn *column)
{
	return plain_type(datum_type(column->typid, column->typmod));
}

static void
add_clause(Outliner *self, const char *clause, const char *reason)
{
	appendStringInfo(self->clauses, "%s%s", self->clauses->len > 0 ? ", " : "", clause);
	if (self->first_change == NULL)
		self->first_change = reason;
}

static Fit
fit_column(const PlainType *type, const void *target)
{
	const RowColumn *column = target;
	PlainType present = type_of(column);
	PlainType joined;

	if (!plain_type_join(&present, type, &joined))
		return FIT_OTHER;
	if (plain_type_equal(&present, &joined))
		return FIT_HOLDS;

	/* A wider type would lack the domain's constraints. */
	return getBaseType(column->typid) == column->typid ? FIT_WIDENS : FIT_OTHER;
}

static void
widen(Outliner *self, RowColumn *column, const PlainType *type)
{
	PlainType present = type_of(column);
	PlainType joined;

	plain_type_join(&present, type, &joined);
	column->typid = joined.is_array ? get_array_type(joined.typid) : joined.typid;
	column->typmod = joined.typmod;
	add_clause(self,
			   psprintf("ALTER COLUMN %s TYPE %s", quote_identifier(column->name),
						create_type_sql(column)),
			   psprintf("needs a wider type for column \"%s\"", column->name));
}

/* PostgreSQL does not let such a column hold NULL. */
static bool
identifies_rows(const Outliner *self, const RowColumn *column)
{
	Form_pg_attribute attribute = attribute_of(self, column);

	return attribute->attidentity != '\0' ||
		   bms_is_member(
			   attribute->attnum - FirstLowInvalidHeapAttributeNumber,
			   bms_union(RelationGetIndexAttrBitmap(self->table, INDEX_ATTR_BITMAP_PRIMARY_KEY),
						 RelationGetIndexAttrBitmap(self->table, INDEX_ATTR_BITMAP_IDENTITY_KEY)));
}

static void
relax(Outliner *self, RowColumn *column)
{
	if (!column->not_null || identifies_rows(self, column))
		return;
	column->not_null = false;
	add_clause(self, psprintf("ALTER COLUMN %s DROP NOT NULL", quote_identifier(column->name)),
			   psprintf("does not allow NULL in column \"%s\"", column->name));
}

static DriftColumn
drift_column(const RowColumn *from, const RowColumn *to)
{
	return (DriftColumn){drift_path(NULL, to->name), to->name, type_of(from), from->not_null};
}

static void
follow_column(Outliner *self, const RowColumn *from, RowColumn *to)
{
	DriftColumn column = drift_column(from, to);
	DriftVerdict verdict;

	if (attribute_of(self, to)->attgenerated)
		return;
	if (from->target_type == NULL)
	{
		const char *name = quote_identifier(to->name);
		const char *type = plain_type_name(&column.type);

		column.fit = fit_column;
		column.target = to;
		column.target_type = format_type_with_typemod(to->typid, to->typmod);
		column.remedy = psprintf("Or convert the target's values: ALTER TABLE %s ALTER COLUMN %s "
								 "TYPE %s USING %s::%s;",
								 self->outline->name, name, type, name, type);
	}
	verdict = drift_judge(self->drift, &column);
	if (verdict.widen)
		widen(self, to, &column.type);
	if (verdict.lost_not_null)
		relax(self, to);
}

/* It allows NULL, which the rows that are there already will have. */
static void
add_column(Outliner *self, const RowColumn *from, bool is_key)
{
	RowSchema *columns = self->outline->columns;
	int32 typmod;
	Oid type = create_column_type(from, &typmod);
	RowColumn *to = row_schema_set(columns, columns->ncolumns++, from->target_name, type, typmod);
	DriftColumn column = drift_column(from, to);

	to->source_index = -1;
	to->collation = type == from->typid && OidIsValid(from->collation) ? from->collation
																	   : get_typcollation(type);
	drift_check_may_add(self->drift, column.path, column.name, is_key);
	drift_judge(self->drift, &column);
	add_clause(self, psprintf("ADD COLUMN %s", create_column_sql(from)),
			   psprintf("has no column \"%s\"", to->name));
}

/* A row that is updated must not keep a value that its source no longer has. */
static void
follow_drop(Outliner *self, int index)
{
	Outline *outline = self->outline;
	RowColumn *column = &outline->columns->columns[index];
	Form_pg_attribute attribute = attribute_of(self, column);

	if (attribute->attgenerated || !drift_was_dropped(self->drift, drift_path(NULL, column->name)))
		return;
	if (!identifies_rows(self, column))
	{
		if (getBaseType(column->typid) != column->typid)
			domain_check((Datum) 0, true, column->typid, NULL, NULL);
		relax(self, column);
		outline->dropped = lappend_int(outline->dropped, index);
	}
	else if (!attribute->atthasdef && attribute->attidentity == '\0')
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("the source no longer has column \"%s\", which is in the key of target %s",
					   column->name, outline->name),
				errhint("If it was renamed, give its old \"name\" in the sink's \"columns\".  "
						"Otherwise give the target another key."));
}

static void
check_may_alter(const Outliner *self)
{
	const Outline *outline = self->outline;
	char kind = self->table->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("target %s %s", outline->name, self->first_change),
			errdetail("A job alters neither views nor foreign tables."),
			errhint("Change it, and the table behind it, as this would: %s;", outline->pending));
	if (!has_privs_of_role(GetUserId(), self->table->rd_rel->relowner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("target %s %s", outline->name, self->first_change),
				errdetail("The job's owner does not own the table, and so cannot alter it."),
				errhint("%s;", outline->pending));
}

/* Another letter case will do, unless the source has that spelling as well. */
static int
find_place(const RowSchema *table, const RowSchema *source, int column)
{
	int found = row_find_column(table, source->columns[column].target_name);

	for (int i = 0; found >= 0 && i < source->ncolumns; i++)
	{
		if (i != column && strcmp(source->columns[i].target_name, table->columns[found].name) == 0)
			return -1;
	}
	return found;
}

static void
follow_source(Outliner *self, const RowSchema *source)
{
	RowSchema present = *self->outline->columns;
	bool *is_filled = palloc0(sizeof(bool) * present.ncolumns);

	for (int i = 0; i < source->ncolumns; i++)
	{
		int found = find_place(&present, source, i);

		if (found < 0)
			add_column(self, &source->columns[i], row_is_key(source, i));
		else
		{
			is_filled[found] = true;
			follow_column(self, &source->columns[i], &present.columns[found]);
		}
	}
	for (int i = 0; i < present.ncolumns; i++)
	{
		if (!is_filled[i])
			follow_drop(self, i);
	}
}

Outline *
outline_plan(Sink *sink, Oid relid, const RowSchema *source, bool is_new)
{
	Outline *outline = palloc0(sizeof(Outline));
	Outliner self = {outline, relation_open(relid, NoLock), drift_begin(sink, sink->target, is_new),
					 makeStringInfo()};

	outline->relid = relid;
	outline->name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(self.table)),
											   RelationGetRelationName(self.table));
	check_kind(outline, self.table);
	outline->columns = describe_table(self.table, source->ncolumns);
	follow_source(&self, source);
	drift_end(self.drift, false);
	if (self.clauses->len > 0)
	{
		outline->pending = psprintf("ALTER TABLE %s %s", outline->name, self.clauses->data);
		check_may_alter(&self);
	}
	relation_close(self.table, NoLock);
	return outline;
}

void
outline_apply(Outline *outline, const Sink *sink)
{
	ErrorData *error = statement_try_exclusive(outline->pending);

	if (error != NULL)
	{
		error->detail = psprintf("%s.%s%s", error->message, error->detail ? "  " : "",
								 error->detail ? error->detail : "");
		error->detail[0] = pg_ascii_toupper(error->detail[0]);
		error->message = psprintf("could not alter target %s to follow its source", outline->name);
		error->hint = psprintf("%s;", outline->pending);
		ReThrowError(error);
	}
	outline->pending = NULL;

	for (int i = 0; i < outline->columns->ncolumns; i++)
	{
		RowColumn *column = &outline->columns->columns[i];

		if (column->source_index >= 0)
			continue;
		column->source_index = get_attnum(outline->relid, column->name) - 1;
		drift_report_added(sink, sink->target, column->name);
	}
}
