/*
 * merge.c
 *		MODE_UPSERT: a run's rows are staged as a change log, and a MERGE applies its latest ones.
 *
 * Rows arrive in the order of their changes, and no staging table outlives its run.  So __seq just
 * counts them, and __pos stays NULL.  Workers each count on from where the leader was, since the
 * rows of one snapshot have no order among themselves.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/text.h"
#include "bigquery/merge.h"
#include "bigquery/schema.h"
#include "format/change_view.h"
#include "row/changes.h"

#define TARGET "__target"
#define SOURCE "__source"

struct Merge
{
	const BigQueryTable *table;
	Datum op_names[ROW_TRUNCATE];
	Row staged;
	int64 rows;
	int64 truncated_rows; /* those staged before the last truncate; -1 if there was none */
	bool *has_null;		  /* for each column of the key */
};

/* The target's own plan for each column, behind the three of a log. */
static RowPlan *
plan_log(const BigQueryTable *table)
{
	RowSchema *log = changes_schema(table->plan->schema);
	RowSchema leading = {CHANGES_COLUMNS, log->columns};
	RowPlan *plan = row_plan(&leading, NULL, &bigquery_types, table->name);
	LogicalType *fields = unconstify(LogicalType *, plan->table);
	ListCell *cell;

	plan->schema = log;
	plan->dropped = table->plan->dropped;
	foreach(cell, table->plan->columns)
	{
		ValuePlan *column = palloc(sizeof(ValuePlan));
		LogicalType *field = palloc(sizeof(LogicalType));

		*column = *(ValuePlan *) lfirst(cell);
		*field = *column->type;

		/* A delete has only its key. */
		field->required &= !table->sink->has_deletes;
		column->type = field;
		column->index += CHANGES_COLUMNS;
		plan->columns = lappend(plan->columns, column);
		fields->members = lappend(fields->members, field);
	}
	return plan;
}

static void
check_needs_no_filter(const BigQueryTable *table)
{
	if (json_is_true(json_object_get(table->resource, "requirePartitionFilter")))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("BigQuery table \"%s\" requires a partition filter", table->name),
				errdetail("Mode \"upsert\" looks for each key in all partitions."),
				errhint("ALTER TABLE %s SET OPTIONS (require_partition_filter = FALSE);",
						text_from_utf8(bigquery_table_sql(table, table->id))));
}

Merge *
merge_begin(BigQueryTable *table)
{
	Merge *merge = palloc0(sizeof(Merge));
	const RowSchema *log;

	check_needs_no_filter(table);
	table->plan = plan_log(table);
	log = table->plan->schema;

	merge->table = table;
	merge->rows = table->sink->part != NULL ? unpack_int(table->sink->part->note) : 0;
	merge->truncated_rows = -1;
	for (int op = 0; op < ROW_TRUNCATE; op++)
		merge->op_names[op] = CStringGetTextDatum(row_op_names[op]);
	merge->staged.values = palloc0(sizeof(Datum) * log->ncolumns);
	merge->staged.isnull = palloc0(sizeof(bool) * log->ncolumns);
	merge->staged.isnull[CHANGES_POS] = true;
	merge->has_null = palloc0(sizeof(bool) * log->nkeys);
	return merge;
}

const Row *
merge_stage_row(Merge *merge, const Row *row)
{
	const RowSchema *log = merge->table->plan->schema;
	int ncolumns = log->ncolumns - CHANGES_COLUMNS;
	Row *staged = &merge->staged;

	if (unlikely(row->op == ROW_TRUNCATE))
	{
		merge->truncated_rows = merge->rows;
		return NULL;
	}
	staged->values[CHANGES_OP] = merge->op_names[row->op];
	staged->values[CHANGES_SEQ] = Int64GetDatum(++merge->rows);
	memcpy(staged->values + CHANGES_COLUMNS, row->values, sizeof(Datum) * ncolumns);
	memcpy(staged->isnull + CHANGES_COLUMNS, row->isnull, sizeof(bool) * ncolumns);
	staged->number = row->number;
	staged->is_marker = row->is_marker;
	for (int i = 0; i < log->nkeys; i++)
		merge->has_null[i] |= staged->isnull[log->keys[i]];
	return staged;
}

void
merge_split(const Merge *merge, StringInfo note)
{
	if (merge != NULL)
		pack_int(note, merge->rows);
}

void
merge_end_part(const Merge *merge, StringInfo report)
{
	for (int i = 0; merge != NULL && i < merge->table->plan->schema->nkeys; i++)
		pack_int(report, merge->has_null[i]);
}

void
merge_join(Merge *merge, StringInfo report)
{
	for (int i = 0; merge != NULL && i < merge->table->plan->schema->nkeys; i++)
		merge->has_null[i] |= unpack_int(report) != 0;
}

bool
merge_truncates(const Merge *merge)
{
	return merge->truncated_rows >= 0 && !merge->table->is_new;
}

/* The table's fields are copied whole, so that their policy tags guard the staged values too. */
json_t *
merge_staging_fields(const Merge *merge, const json_t *fields)
{
	LogicalType leading = {
		LOGICAL_STRUCT,
		.members = list_truncate(list_copy(merge->table->plan->table->members), CHANGES_COLUMNS),
	};
	json_t *staged = bigquery_fields_to_json(&leading);

	for (size_t i = 0; i < json_array_size(fields); i++)
	{
		json_t *field = json_deep_copy(json_array_get(fields, i));

		if (text_equal(net_json_string(field, "mode"), "REQUIRED"))
			json_object_set_new(field, "mode", json_string("NULLABLE"));
		json_array_append_new(staged, field);
	}
	return staged;
}

static const LogicalType *
field_of(const RowPlan *plan, int column)
{
	return list_nth(plan->table->members, column);
}

/*
 * BigQuery joins quickly, and skips clustered blocks, only on plain equalities.  So a key's column
 * is compared by its text, which makes NULL equal to NULL, only if this run has a NULL in it.
 */
static char *
key_value(const LogicalType *field, const char *alias, bool has_null)
{
	char *value =
		sql_key_form(&sql_dialect_bigquery, field, sql_column(&sql_dialect_bigquery, alias, field));

	return has_null ? psprintf("TO_JSON_STRING(%s)", value) : value;
}

static char *
match_sql(const Merge *merge)
{
	const RowPlan *plan = merge->table->plan;
	StringInfo sql = makeStringInfo();

	for (int i = 0; i < plan->schema->nkeys; i++)
	{
		const LogicalType *field = field_of(plan, plan->schema->keys[i]);

		appendStringInfo(sql, "%s%s = %s", i > 0 ? " AND " : "",
						 key_value(field, TARGET, merge->has_null[i]),
						 key_value(field, SOURCE, merge->has_null[i]));

		/* A JSON null has the text of a NULL. */
		if (field->kind == LOGICAL_JSON)
			appendStringInfo(sql, " AND (%s IS NULL) = (%s IS NULL)",
							 sql_column(&sql_dialect_bigquery, TARGET, field),
							 sql_column(&sql_dialect_bigquery, SOURCE, field));
	}
	return sql->data;
}

/* A key's rows may lie in several partitions, so the condition is put to its latest one alone. */
static char *
source_sql(const Merge *merge, const char *staging, const char *condition)
{
	ChangeView log = {
		.dialect = &sql_dialect_bigquery,
		.log = bigquery_table_sql(merge->table, staging),
		.plan = merge->table->plan,
	};
	char *latest =
		change_view_latest_sql(&log, psprintf("  WHERE __log." CHANGES_SEQ_NAME " > %lld",
											  (long long) Max(merge->truncated_rows, 0)));

	if (condition == NULL)
		return latest;
	return psprintf("SELECT * FROM (\n%s\n) AS s WHERE %s", latest, condition);
}

/* A column that the source never had keeps its values; one that it dropped is as in a new row. */
char *
merge_sql(const Merge *merge, const char *staging, const char *condition)
{
	const BigQueryTable *table = merge->table;
	StringInfo names = makeStringInfo();
	StringInfo values = makeStringInfo();
	StringInfo assignments = makeStringInfo();
	ListCell *cell;

	for (int i = CHANGES_COLUMNS; i < table->plan->schema->ncolumns; i++)
	{
		const LogicalType *field = field_of(table->plan, i);
		const char *comma = i > CHANGES_COLUMNS ? ", " : "";
		const char *name = sql_quote_name(&sql_dialect_bigquery, field->name);

		appendStringInfo(names, "%s%s", comma, name);
		appendStringInfo(values, "%s" SOURCE ".%s", comma, name);
		appendStringInfo(assignments, "%s%s = " SOURCE ".%s", comma, name, name);
	}
	foreach(cell, table->plan->dropped)
	{
		const LogicalType *field = lfirst(cell);

		appendStringInfo(assignments, ", %s = %s",
						 sql_quote_name(&sql_dialect_bigquery, field->name),
						 field->has_default ? "DEFAULT" : "NULL");
	}
	return psprintf("MERGE INTO %s AS " TARGET "\n"
					"USING (\n%s\n) AS " SOURCE "\n"
					"ON %s\n"
					"WHEN MATCHED AND " SOURCE "." CHANGES_OP_NAME " = 'delete' THEN DELETE\n"
					"WHEN MATCHED THEN UPDATE SET %s\n"
					"WHEN NOT MATCHED AND " SOURCE "." CHANGES_OP_NAME " <> 'delete' THEN\n"
					"  INSERT (%s) VALUES (%s)",
					bigquery_table_sql(table, table->id), source_sql(merge, staging, condition),
					match_sql(merge), assignments->data, names->data, values->data);
}
