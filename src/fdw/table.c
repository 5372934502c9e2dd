/*
 * table.c
 *		A foreign table's columns, matched with those in Spanner.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "utils/lsyscache.h"

#include "base/text.h"
#include "fdw/table.h"

/*
 * Local types whose values compare as Spanner's do.  A narrower one does too, since a value arrives
 * unchanged or not at all.
 */
static const struct
{
	Oid typid;
	SpannerCode code;
} comparable_types[] = {
	{BOOLOID, SPANNER_BOOL},	   {INT2OID, SPANNER_INT64},
	{INT4OID, SPANNER_INT64},	   {INT8OID, SPANNER_INT64},
	{FLOAT4OID, SPANNER_FLOAT32},  {FLOAT8OID, SPANNER_FLOAT64},
	{NUMERICOID, SPANNER_NUMERIC}, {TEXTOID, SPANNER_STRING},
	{VARCHAROID, SPANNER_STRING},  {BYTEAOID, SPANNER_BYTES},
	{DATEOID, SPANNER_DATE},	   {TIMESTAMPTZOID, SPANNER_TIMESTAMP},
	{UUIDOID, SPANNER_UUID},
};

static SpannerCode
compares_as(Oid typid, const SpannerType *type, SpannerDialect dialect)
{
	/* How that dialect compares them cannot be tested: Google's emulator crashes. */
	if (dialect == DIALECT_POSTGRESQL &&
		(type->code == SPANNER_FLOAT32 || type->code == SPANNER_FLOAT64))
		return SPANNER_UNTYPED;
	typid = getBaseType(typid);
	for (size_t i = 0; i < lengthof(comparable_types); i++)
	{
		if (comparable_types[i].typid == typid && (int) comparable_types[i].code == type->code)
			return comparable_types[i].code;
	}
	return SPANNER_UNTYPED;
}

static const char *
remote_spelling(Relation relation)
{
	List *options = GetForeignTable(RelationGetRelid(relation))->options;
	const char *schema = option_value(options, "schema_name");
	const char *name = option_value(options, "table_name");

	if (name == NULL)
		name = RelationGetRelationName(relation);
	return schema != NULL ? psprintf("%s.%s", schema, name) : name;
}

static const char *
remote_column_name(Relation relation, int attnum)
{
	const char *name = option_value(
		GetForeignColumnOptions(RelationGetRelid(relation), (AttrNumber) attnum), "column_name");

	return name != NULL ? name
						: NameStr(TupleDescAttr(RelationGetDescr(relation), attnum - 1)->attname);
}

/* The first of the columns that Spanner lacks, or NULL. */
static const char *
missing_column(const RemoteTable *remote, Relation relation, const Bitmapset *used)
{
	for (int attnum = -1; (attnum = bms_next_member(used, attnum)) >= 0;)
	{
		const char *name = remote_column_name(relation, attnum);

		if (row_find_column(remote->columns, name) < 0)
			return name;
	}
	return NULL;
}

static RemoteTable *
describe_with_columns(Lease *lease, Relation relation, const Bitmapset *used)
{
	const char *spelling = remote_spelling(relation);
	RemoteTable *remote = lease_describe(lease, spelling);
	const char *missing;
	List *names = NIL;

	if (missing_column(remote, relation, used) == NULL)
		return remote;

	/* It may have been added a moment ago. */
	remote->is_doubtful = true;
	remote = lease_describe(lease, spelling);
	if ((missing = missing_column(remote, relation, used)) == NULL)
		return remote;

	for (int i = 0; i < remote->columns->ncolumns; i++)
		names = lappend(names, unconstify(char *, remote->columns->columns[i].name));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of foreign table \"%s\" does not exist in Spanner", missing,
				   RelationGetRelationName(relation)),
			errdetail("A column's option \"column_name\" gives its name in Spanner."),
			errhint_nearest(missing, names, "columns"));
}

MappedTable *
table_map(Lease *lease, Relation relation, const Bitmapset *used)
{
	RemoteTable *remote = describe_with_columns(lease, relation, used);
	MappedTable *table = palloc(sizeof(MappedTable));
	int ncolumns = RelationGetNumberOfAttributes(relation);

	*table = (MappedTable){remote, remote->dialect, remote->columns->nkeys, ncolumns,
						   palloc0(sizeof(MappedColumn) * (ncolumns + 1))};
	for (int attnum = -1; (attnum = bms_next_member(used, attnum)) >= 0;)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), attnum - 1);
		int index = row_find_column(remote->columns, remote_column_name(relation, attnum));
		const RowColumn *column = &remote->columns->columns[index];
		const SpannerType *type = remote->row_type->fields[index].type;

		table->columns[attnum] = (MappedColumn){
			.type = type,
			.name = column->name,
			.sql_name = spanner_quote_name(remote->dialect, column->name),
			.is_key = row_is_key(remote->columns, index),
			.not_null = column->not_null && attribute->attnotnull,
			.compares_as = compares_as(attribute->atttypid, type, remote->dialect),
		};
	}
	return table;
}

void
table_detach(MappedTable *table)
{
	table->remote = NULL;
	for (int attnum = 1; attnum <= table->ncolumns; attnum++)
	{
		MappedColumn *column = &table->columns[attnum];
		SpannerType *type = palloc0(sizeof(SpannerType));

		type->code = column->type != NULL ? column->type->code : SPANNER_UNTYPED;
		column->type = type;
		column->name = NULL;
	}
}

List *
table_fingerprint(const MappedTable *table)
{
	List *fingerprint = list_make1_int(table->dialect);

	for (int attnum = 1; attnum <= table->ncolumns; attnum++)
		fingerprint = lappend_int(fingerprint, table->columns[attnum].compares_as);
	return fingerprint;
}
