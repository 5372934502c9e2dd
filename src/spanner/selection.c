/*
 * selection.c
 *		A Spanner source, and the queries that ask for its rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "base/text.h"
#include "spanner/decode.h"
#include "spanner/params.h"
#include "spanner/selection.h"

bool
spanner_names_bookmark(const SourceSpec *spec, SpannerDialect dialect)
{
	return spec->replication.type == REPLICATION_INCREMENTAL &&
		   ((spec->query != NULL && spanner_replace_bookmark(dialect, spec->query, "") != NULL) ||
			(spec->where != NULL && spanner_replace_bookmark(dialect, spec->where, "") != NULL));
}

/*
 * Spanner takes no WITH or hint in a subquery, so they stay in front.  The user's texts end their
 * lines, as they may end in a comment.
 */
static const char *
select_sql(const SpannerSource *source, const char *columns, const char *filter)
{
	const SourceSpec *spec = source->base.spec;
	const char *list = columns != NULL ? columns : "*";
	char *sql;

	if (source->table != NULL)
		sql = psprintf("SELECT %s FROM %s", list, source->table->sql_name);
	else if (columns == NULL && spec->where == NULL && filter == NULL)
		return spec->query;
	else
	{
		const char *body = spanner_skip_head(source->dialect, spec->query);

		sql = psprintf("%sSELECT %s FROM (%s\n) AS source",
					   pnstrdup(spec->query, body - spec->query), list, body);
	}
	if (spec->where != NULL)
		sql = psprintf("%s WHERE (%s\n)", sql, spec->where);
	if (filter != NULL)
		sql = psprintf("%s %s (%s)", sql, spec->where != NULL ? "AND" : "WHERE", filter);
	return sql;
}

const char *
spanner_source_sql(const SpannerSource *source)
{
	return select_sql(source, source->columns, NULL);
}

/* The statement with `value` as @bookmark, which in the PostgreSQL dialect must be a number. */
static SpannerStatement *
bind_bookmark(const SpannerSource *source, const SpannerStatement *unbound, SpannerParam value)
{
	SpannerStatement *statement = palloc(sizeof(SpannerStatement));
	SpannerParam *param = palloc(sizeof(SpannerParam));
	int number = spanner_free_param_number(unbound->params);

	*statement = *unbound;
	*param = value;
	if (source->dialect == DIALECT_POSTGRESQL)
	{
		param->name = psprintf("p%d", number);
		statement->sql = spanner_replace_bookmark(source->dialect, unbound->sql,
												  spanner_placeholder(source->dialect, number));
	}
	statement->params = lappend(list_copy(unbound->params), param);
	return statement;
}

/*
 * In GoogleSQL, TIMESTAMP(@bookmark) needs a string and a bare comparison refuses one, and only
 * Spanner can say which the query has.  So a value that may be a time is sent as a string first.
 */
static SpannerQuery
with_bookmark(const SpannerSource *source, const SpannerStatement *statement,
			  const SpannerParam *value)
{
	SpannerStatement *as_given = bind_bookmark(source, statement, *value);
	SpannerParam string = *value;
	int code = value->type.code;

	if (source->dialect != DIALECT_GOOGLESQL ||
		(code != SPANNER_TIMESTAMP && code != SPANNER_DATE && code != SPANNER_UNTYPED))
		return (SpannerQuery){as_given};
	string.type.code = SPANNER_STRING;
	return (SpannerQuery){bind_bookmark(source, statement, string), as_given};
}

static const SpannerType *
plan_row_type(const SpannerSource *source)
{
	SpannerStatement plan = {spanner_source_sql(source), source->params, .plan_only = true};
	SpannerQuery query = {&plan};
	const SpannerType *row_type;
	SpannerStream *stream;

	if (spanner_names_bookmark(source->base.spec, source->dialect))
		query = with_bookmark(source, &plan, spanner_param("bookmark", SPANNER_UNTYPED));
	stream = spanner_stream_open(source->client, query.statement, query.alternative, &row_type);
	if (spanner_stream_next(stream) != NULL)
		wire_malformed("A query's plan has rows.");
	spanner_stream_close(stream);
	return row_type;
}

/* Only the names: a column that is not selected may have a type that we do not know. */
static RowSchema *
available_columns(const SpannerSource *source)
{
	const SpannerType *row_type;
	RowSchema *schema;

	if (source->table != NULL)
		return source->table->columns;
	row_type = plan_row_type(source);
	schema = row_schema_create(row_type->nfields);
	for (int i = 0; i < row_type->nfields; i++)
		row_schema_set(schema, i, text_from_utf8(row_type->fields[i].name), UNKNOWNOID, -1);
	return schema;
}

static char *
select_list(const SpannerSource *source)
{
	RowSchema *selected = row_schema_select(available_columns(source), source->base.spec->select);
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < selected->ncolumns; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "",
						 spanner_quote_name(source->dialect, selected->columns[i].name));
	return list.data;
}

void
spanner_describe(SpannerSource *source, SpannerClient *client, SpannerDialect dialect)
{
	const SourceSpec *spec = source->base.spec;

	source->client = client;
	source->dialect = dialect;
	source->columns = NULL;
	if (spec->table != NULL)
		source->table = spanner_find_table(source->client, source->dialect, spec->table);
	if (spec->select != NIL)
		source->columns = select_list(source);

	source->row_type = plan_row_type(source);
	source->schema = row_schema_create(source->row_type->nfields);
	for (int i = 0; i < source->row_type->nfields; i++)
		spanner_describe_column(source->schema, i, text_from_utf8(source->row_type->fields[i].name),
								source->row_type->fields[i].type);
	if (source->table != NULL)
		row_adopt_constraints(source->schema, source->table->columns);
}

SpannerSelection *
spanner_select_all(const SpannerSource *source, ReadRequest *request)
{
	SpannerSelection *selection = palloc(sizeof(SpannerSelection));

	*selection = (SpannerSelection){
		source, {request, source->row_type, source->batch_size}, NULL, source->params};
	return selection;
}

void
spanner_select_where(SpannerSelection *selection, const char *condition)
{
	selection->filter = selection->filter != NULL
							? psprintf("(%s) AND (%s)", selection->filter, condition)
							: condition;
}

char *
spanner_select_param(SpannerSelection *selection, const SpannerParam *param)
{
	SpannerParam *named = palloc(sizeof(SpannerParam));
	int number = spanner_free_param_number(selection->params);

	*named = *param;
	named->name = psprintf("p%d", number);
	selection->params = lappend(list_copy(selection->params), named);
	return spanner_placeholder(selection->source->dialect, number);
}

void
spanner_select_cursor(SpannerSelection *selection, TimestampTz read_time)
{
	const SpannerSource *source = selection->source;
	const SourceSpec *spec = source->base.spec;
	const RowColumn *column =
		&source->schema->columns[row_find_column(source->schema, spec->replication.column)];
	bool in_order =
		source->table != NULL && column->typid == TIMESTAMPTZOID &&
		spanner_is_commit_timestamp(source->client, source->dialect, source->table, column->name);

	selection->rows.cursor_column = column;
	selection->rows.cursor =
		cursor_begin(spec, selection->rows.request, column, read_time, in_order);
	if (source->table == NULL && !spanner_names_bookmark(spec, source->dialect))
		ereport(NOTICE, errmsg("the query does not name @bookmark, so each run reads all its rows"),
				errhint("Let Spanner filter them, as in: WHERE updated_at > TIMESTAMP(@bookmark)"));
}

static SpannerParam *
bookmark_param(const SpannerRows *rows)
{
	const RowColumn *column = rows->cursor_column;

	return spanner_bound_param("bookmark", column->name,
							   rows->row_type->fields[column->source_index].type,
							   cursor_lower_bound(rows->cursor));
}

void
spanner_select_past_bookmark(SpannerSelection *selection)
{
	const RowColumn *column = selection->rows.cursor_column;
	const char *name = spanner_quote_name(selection->source->dialect, column->name);
	const SpannerParam *param;
	const char *bound;
	char *filter;

	if (cursor_lower_bound(selection->rows.cursor) == NULL)
		return;
	param = bookmark_param(&selection->rows);
	bound = spanner_select_param(selection, param);

	/* In GoogleSQL a NaN is neither greater nor less than anything, and its row must show. */
	filter = param->type.code == SPANNER_FLOAT32 || param->type.code == SPANNER_FLOAT64
				 ? psprintf("NOT (%s <= %s)", name, bound)
				 : psprintf("%s > %s", name, bound);
	spanner_select_where(selection,
						 column->not_null ? filter : psprintf("%s OR %s IS NULL", filter, name));
}

SpannerQuery
spanner_select_bind(const SpannerSelection *selection, const char *sql, bool plan_only)
{
	const SpannerSource *source = selection->source;
	SpannerStatement *statement = palloc(sizeof(SpannerStatement));

	*statement = (SpannerStatement){sql, selection->params, plan_only, .may_be_slow = !plan_only};
	if (selection->rows.cursor == NULL ||
		!spanner_names_bookmark(source->base.spec, source->dialect))
		return (SpannerQuery){statement};
	if (cursor_lower_bound(selection->rows.cursor) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("the source names @bookmark, which has no value that Spanner can take"),
				errhint("Give a finite \"initial_value\", such as \"0001-01-01\"."));
	return with_bookmark(source, statement, bookmark_param(&selection->rows));
}

SpannerQuery
spanner_select_query(const SpannerSelection *selection, bool plan_only)
{
	const SpannerSource *source = selection->source;

	return spanner_select_bind(selection, select_sql(source, source->columns, selection->filter),
							   plan_only);
}

void
spanner_select_emit(const SpannerSelection *selection, bool plan_only)
{
	SpannerPool *pool = spanner_pool_create(selection->source->client, &selection->rows, 1);

	spanner_pool_add(pool, spanner_select_query(selection, plan_only));
	spanner_pool_drain(pool, false);
	selection->rows.request->end_page(selection->rows.request);
}

const SpannerValue *
spanner_select_nth(const SpannerSelection *selection, const char *columns, const char *order,
				   int64 skip, const SpannerType **row_type)
{
	const SpannerSource *source = selection->source;
	SpannerQuery query =
		spanner_select_bind(selection,
							psprintf("%s ORDER BY %s LIMIT 1 OFFSET " INT64_FORMAT,
									 select_sql(source, columns, selection->filter), order, skip),
							false);
	SpannerStream *stream =
		spanner_stream_open(source->client, query.statement, query.alternative, row_type);
	const SpannerValue *row = spanner_stream_next(stream);
	SpannerValue *copy = row != NULL ? palloc(sizeof(SpannerValue) * (*row_type)->nfields) : NULL;

	for (int i = 0; row != NULL && i < (*row_type)->nfields; i++)
	{
		size_t size = wire_size(row[i].body);

		copy[i] = row[i];
		copy[i].body = wire_of(memcpy(palloc(size), row[i].body.at, size), size);
	}
	if (row != NULL && spanner_stream_next(stream) != NULL)
		wire_malformed("A query with LIMIT 1 has several rows.");
	spanner_stream_close(stream);
	return copy;
}
