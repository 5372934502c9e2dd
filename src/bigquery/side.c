/*
 * side.c
 *		A BigQuery target, for rivet_verify.
 */
#include "postgres.h"

#include "bigquery/job.h"
#include "bigquery/landing.h"
#include "bigquery/schema.h"
#include "bigquery/side.h"
#include "format/change_view.h"

typedef struct BigQuerySide
{
	Side base;
	const BigQueryTable *table;
} BigQuerySide;

static const char *
column_sql(const Side *side, const char *name)
{
	return psprintf("r.%s", sql_quote_name(&sql_dialect_bigquery, name));
}

static List *
query(const Side *side, const char *sql)
{
	BigQueryJob job = landing_new_job(((const BigQuerySide *) side)->table, "verify");

	return bigquery_job_query(&job, sql);
}

Side *
bigquery_side(BigQueryTable *table, const Sink *sink)
{
	BigQuerySide *side = palloc(sizeof(BigQuerySide));
	const LogicalType *fields = bigquery_table_look_up(table, sink);

	side->table = table;
	side->base = (Side){
		fields != NULL ? SIDE_BIGQUERY : SIDE_MISSING,
		change_view_live_rows(bigquery_table_sql(table, table->given_id), table->marks_deletes),
		column_sql,
		query,
		.fields = fields,
		.system = &bigquery_types,
	};
	return &side->base;
}
