/*
 * view.c
 *		The view that shows a change log's current state.
 */
#include "postgres.h"

#include "base/text.h"
#include "bigquery/view.h"
#include "format/change_view.h"

struct BigQueryView
{
	const char *name;
	const char *sql;
	const json_t *found; /* its resource, or NULL */
};

static const char *
query_of(const json_t *resource)
{
	return net_json_string(json_object_get(resource, "view"), "query");
}

static const json_t *
fetch_own(const BigQueryTable *log, const char *name)
{
	const json_t *found = bigquery_table_fetch(log, log->given_id);

	if (found != NULL)
		change_view_check_ours(query_of(found), name, log->name, "table_id");
	return found;
}

BigQueryView *
bigquery_view_plan(const BigQueryTable *log)
{
	BigQueryView *view = palloc(sizeof(BigQueryView));

	view->name = psprintf("%s.%s.%s", log->project, log->dataset, log->given_id);
	view->sql = change_view_sql(&(ChangeView){
		.dialect = &sql_dialect_bigquery,
		.log = bigquery_table_sql(log, log->id),
		.plan = log->plan,
		.marks_deletes = log->marks_deletes,
		.is_full = log->sink->is_full,
	});
	view->found = fetch_own(log, view->name);

	/* BigQuery notes a view's column types when it is saved, so new ones need it saved again. */
	if (text_equal(query_of(view->found), view->sql) && !log->is_new && log->alterations == NIL)
		return NULL;
	return view;
}

/* A patch keeps the view's description, labels and grants. */
void
bigquery_view_apply(const BigQueryTable *log, const BigQueryView *view)
{
	json_t *resource = net_json_own(json_pack("{s:O, s:{s:s, s:b}}", "tableReference",
											  bigquery_table_reference(log, log->given_id), "view",
											  "query", view->sql, "useLegacySql", false));
	const json_t *found = view->found;
	HttpReply *reply;

	if (found == NULL)
	{
		if (bigquery_table_create(log, resource, view->name))
			return;
		found = fetch_own(log, view->name);
		if (text_equal(query_of(found), view->sql))
			return;
	}
	reply = bigquery_call(log->client, "PATCH", bigquery_table_path(log, log->given_id), resource);
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "replace BigQuery view", view->name, "bigquery.tables.update");
}

char *
bigquery_view_statement(const BigQueryTable *log, const BigQueryView *view)
{
	return psprintf("CREATE %sVIEW %s AS\n%s", view->found != NULL ? "OR REPLACE " : "",
					bigquery_table_sql(log, log->given_id), view->sql);
}
