/*
 * source.c
 *		Reading a table or query of Spanner.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "row/state.h"
#include "spanner/advice.h"
#include "spanner/catalog.h"
#include "spanner/change_feed.h"
#include "spanner/decode.h"
#include "spanner/params.h"
#include "spanner/replay.h"
#include "spanner/rows.h"
#include "spanner/source.h"
#include "spanner/side.h"

#define DEFAULT_BATCH_SIZE 1000
#define MAX_BATCH_SIZE 1000000
#define MAX_LOOKUP_VALUES 500
#define MAX_STALENESS_SECS (7 * SECS_PER_DAY)

typedef struct SpannerSource
{
	Source base;
	List *params;
	int64 batch_size;
	SpannerReadOptions options;

	/* Set by describe(). */
	SpannerClient *client;
	SpannerDialect dialect;
	SpannerTable *table; /* NULL for a query */
	const char *columns; /* the select list; NULL for all */
	const SpannerType *row_type;
	RowSchema *schema;

	/* From the feed of a cdc job, which also describes the source. */
	const ChangeStream *stream;
	Followed *followed;

	bool is_dry; /* Spanner only plans the query */
} SpannerSource;

static bool
names_bookmark(const SourceSpec *spec, SpannerDialect dialect)
{
	return spec->replication.type == REPLICATION_INCREMENTAL &&
		   ((spec->query != NULL && spanner_replace_bookmark(dialect, spec->query, "") != NULL) ||
			(spec->where != NULL && spanner_replace_bookmark(dialect, spec->where, "") != NULL));
}

/*
 * A query goes as it was written if it can, since Spanner takes no WITH or hint in a subquery.  The
 * user's texts end their lines, as they may end in a comment.
 */
static const char *
select_sql(const SpannerSource *source, const char *filter)
{
	const SourceSpec *spec = source->base.spec;
	char *sql;

	if (source->table == NULL && source->columns == NULL && spec->where == NULL)
		return spec->query;

	sql = psprintf("SELECT %s FROM %s", source->columns != NULL ? source->columns : "*",
				   source->table != NULL ? source->table->sql_name
										 : psprintf("(%s\n) AS source", spec->query));
	if (spec->where != NULL)
		sql = psprintf("%s WHERE (%s\n)", sql, spec->where);
	if (filter != NULL)
		sql = psprintf("%s %s (%s)", sql, spec->where != NULL ? "AND" : "WHERE", filter);
	return sql;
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
 * Spanner can say which the query has.  So with `try_string` it is sent as a string first.
 */
static SpannerStream *
open_with_bookmark(const SpannerSource *source, const SpannerStatement *statement,
				   const SpannerParam *value, bool try_string, const SpannerType **row_type)
{
	SpannerStatement *as_given = bind_bookmark(source, statement, *value);
	SpannerParam string = *value;

	if (!try_string || source->dialect != DIALECT_GOOGLESQL)
		return spanner_stream_open(source->client, as_given, NULL, row_type);
	string.type.code = SPANNER_STRING;
	return spanner_stream_open(source->client, bind_bookmark(source, statement, string), as_given,
							   row_type);
}

static const SpannerType *
plan_row_type(const SpannerSource *source)
{
	SpannerStatement plan = {select_sql(source, NULL), source->params, .plan_only = true};
	const SpannerType *row_type;
	SpannerStream *stream =
		names_bookmark(source->base.spec, source->dialect)
			? open_with_bookmark(source, &plan, spanner_param("bookmark", SPANNER_UNTYPED), true,
								 &row_type)
			: spanner_stream_open(source->client, &plan, NULL, &row_type);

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

static void
describe_with(SpannerSource *source, SpannerClient *client, SpannerDialect dialect)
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

static RowSchema *
describe(Source *base)
{
	SpannerSource *source = (SpannerSource *) base;

	if (source->followed == NULL)
	{
		SpannerClient *client = spanner_client_create(base->spec->server, &source->options);

		describe_with(source, client, spanner_find_dialect(client));
	}
	return source->schema;
}

static SpannerParam *
bound_param(const SpannerRows *rows, const char *name)
{
	const RowColumn *column = rows->cursor_column;

	return spanner_bound_param(name, column->name,
							   rows->row_type->fields[column->source_index].type,
							   cursor_lower_bound(rows->cursor));
}

/* Adds its parameter to the statement. */
static char *
past_bookmark(const SpannerSource *source, const SpannerRows *rows, SpannerStatement *statement)
{
	const char *name = spanner_quote_name(source->dialect, rows->cursor_column->name);
	int number = spanner_free_param_number(statement->params);
	int code = rows->row_type->fields[rows->cursor_column->source_index].type->code;
	const char *bound = spanner_placeholder(source->dialect, number);

	/* In GoogleSQL a NaN is neither greater nor less than anything, and its row must show. */
	char *filter = code == SPANNER_FLOAT32 || code == SPANNER_FLOAT64
					   ? psprintf("NOT (%s <= %s)", name, bound)
					   : psprintf("%s > %s", name, bound);

	if (!rows->cursor_column->not_null)
		filter = psprintf("%s OR %s IS NULL", filter, name);
	statement->params =
		lappend(list_copy(statement->params), bound_param(rows, psprintf("p%d", number)));
	return filter;
}

static SpannerStream *
open_rows(const SpannerSource *source, const SpannerRows *rows, const SpannerStatement *statement,
		  const SpannerType **row_type)
{
	SpannerParam *value;

	if (rows->cursor == NULL || !names_bookmark(source->base.spec, source->dialect))
		return spanner_stream_open(source->client, statement, NULL, row_type);
	if (cursor_lower_bound(rows->cursor) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("the source names @bookmark, which has no value that Spanner can take"),
				errhint("Give a finite \"initial_value\", such as \"0001-01-01\"."));

	value = bound_param(rows, "bookmark");
	return open_with_bookmark(
		source, statement, value,
		value->type.code == SPANNER_TIMESTAMP || value->type.code == SPANNER_DATE, row_type);
}

static void
begin_cursor(const SpannerSource *source, SpannerRows *rows)
{
	const SourceSpec *spec = source->base.spec;
	const RowColumn *column =
		&source->schema->columns[row_find_column(source->schema, spec->replication.column)];
	bool in_order =
		source->table != NULL && column->typid == TIMESTAMPTZOID &&
		spanner_is_commit_timestamp(source->client, source->dialect, source->table, column->name);

	rows->cursor_column = column;
	rows->cursor = cursor_begin(spec, rows->request, column,
								spanner_client_read_time(source->client), in_order);
	if (source->table == NULL && !names_bookmark(spec, source->dialect))
		ereport(NOTICE, errmsg("the query does not name @bookmark, so each run reads all its rows"),
				errhint("Let Spanner filter them, as in: WHERE updated_at > TIMESTAMP(@bookmark)"));
}

static void
emit_result(const SpannerSource *source, const SpannerRows *rows, const SpannerStatement *statement)
{
	const SpannerType *row_type;
	SpannerStream *stream = open_rows(source, rows, statement, &row_type);

	if (!spanner_type_equal(row_type, source->row_type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the query's result has other columns than its plan"),
				errhint("If a column's type follows that of @bookmark, cast it."));

	spanner_emit_rows(rows, stream);
	spanner_stream_close(stream);
}

static void
read_snapshot(const SpannerSource *source, ReadRequest *request)
{
	SpannerRows rows = {request, source->row_type, source->batch_size};
	SpannerStatement statement = {select_sql(source, NULL), source->params,
								  .plan_only = source->is_dry, .may_be_slow = !source->is_dry};

	if (source->base.spec->replication.type == REPLICATION_INCREMENTAL)
		begin_cursor(source, &rows);
	if (rows.cursor != NULL && source->table != NULL && cursor_lower_bound(rows.cursor) != NULL)
		statement.sql = select_sql(source, past_bookmark(source, &rows, &statement));
	emit_result(source, &rows, &statement);
	if (rows.cursor != NULL)
		cursor_end(rows.cursor);
}

/* Spanner logs no change of schema, nor the values that a new column starts with. */
static char *
columns_text(const SpannerSource *source)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < source->schema->ncolumns; i++)
		appendStringInfo(&text, "%s %u,", source->schema->columns[i].name,
						 source->schema->columns[i].typid);
	return text.data;
}

static char *
filter_text(const SpannerSource *source)
{
	const char *where = source->base.spec->where;

	return where != NULL ? psprintf("%s\n%s", where, spanner_params_text(source->params)) : NULL;
}

/* Why the changes alone would not bring the target up to date, or NULL. */
static const char *
reason_to_copy(const SpannerSource *source, const Bookmark *bookmark)
{
	if (change_feed_time(bookmark) < source->followed->start)
		return "The sink has fallen behind the job's other sinks.";
	if (!text_equal(state_get(bookmark->state, "columns"), columns_text(source)))
		return "Its columns have changed.";
	if (!text_equal(state_get(bookmark->state, "where"), filter_text(source)))
		return "The job's \"where\" or \"params\" have changed.";
	return NULL;
}

static void
move_to_round_end(const SpannerSource *source, Bookmark *bookmark)
{
	if (change_feed_time(bookmark) < source->followed->end)
		bookmark->value = change_stream_format_time(source->followed->end);
}

static void
copy_table(const SpannerSource *source, ReadRequest *request)
{
	char *state =
		state_put(state_put(NULL, "columns", columns_text(source)), "where", filter_text(source));

	request->next.state = read_begin_copy(request, state);
	request->next.value = change_stream_format_time(spanner_client_read_time(source->client));
	read_snapshot(source, request);
}

static void
replay_changes(const SpannerSource *source, ReadRequest *request)
{
	bool has_where = source->base.spec->where != NULL;
	SpannerRows rows = {request, source->row_type, source->batch_size};
	TableQuery query = {source->schema,
						psprintf("%s %s", select_sql(source, NULL), has_where ? "AND" : "WHERE"),
						source->params, has_where};

	read_resume_stream(request);
	spanner_replay(source->stream, source->followed, &query, &rows,
				   change_feed_time(&request->from));
	move_to_round_end(source, &request->next);
}

static void
read_rows(Source *base, ReadRequest *request)
{
	SpannerSource *source = (SpannerSource *) base;
	const char *reason;

	if (source->followed == NULL)
		read_snapshot(source, request);
	else if (request->from.value == NULL)
		copy_table(source, request);
	else if ((reason = reason_to_copy(source, &request->from)) == NULL)
		replay_changes(source, request);
	else
	{
		read_note_new_copy(base->spec, reason);
		copy_table(source, request);
	}
}

/* Whether Spanner can find the keys by the text of their first values. */
static bool
can_seek(const SpannerSource *source, const RowColumn *first, List *keys)
{
	int code = source->row_type->fields[first->source_index].type->code;
	ListCell *cell;

	foreach(cell, keys)
	{
		if (*(const char **) lfirst(cell) == NULL)
			return false;
	}
	return source->table != NULL && first->typid != BYTEAOID &&
		   (code == SPANNER_INT64 || code == SPANNER_STRING || code == SPANNER_UUID);
}

static void
seek(const SpannerSource *source, const SpannerRows *rows, const RowColumn *first, List *keys)
{
	const SpannerType *type = source->row_type->fields[first->source_index].type;
	SpannerStatement statement = {.params = list_copy(source->params), .may_be_slow = true};
	int number = spanner_free_param_number(statement.params);
	StringInfo list = makeStringInfo();
	ListCell *cell;

	foreach(cell, keys)
	{
		appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "",
						 spanner_placeholder(source->dialect, number));
		statement.params =
			lappend(statement.params, spanner_bound_param(psprintf("p%d", number++), first->name,
														  type, *(const char **) lfirst(cell)));
	}
	statement.sql =
		select_sql(source, psprintf("%s IN (%s)", spanner_quote_name(source->dialect, first->name),
									list->data));
	emit_result(source, rows, &statement);
}

/* In the snapshot of the read.  @bookmark is bound as in a first run. */
static void
look_up(Source *base, ReadRequest *request, List *keys)
{
	SpannerSource *source = (SpannerSource *) base;
	const RowColumn *first = &request->schema->columns[request->schema->keys[0]];
	SpannerRows rows = {request, source->row_type};

	if (source->followed != NULL)
		request->position = change_feed_time(&request->next) - SetEpochTimestamp();
	request->from = (Bookmark){0};
	if (names_bookmark(base->spec, source->dialect))
		begin_cursor(source, &rows);
	if (!can_seek(source, first, keys))
		emit_result(
			source, &rows,
			&(SpannerStatement){select_sql(source, NULL), source->params, .may_be_slow = true});
	else
	{
		for (; keys != NIL; keys = list_copy_tail(keys, MAX_LOOKUP_VALUES))
			seek(source, &rows, first, list_truncate(list_copy(keys), MAX_LOOKUP_VALUES));
	}
}

static bool
skip(Source *base, Bookmark *bookmark)
{
	SpannerSource *source = (SpannerSource *) base;

	if (source->followed == NULL || source->followed->has_records || bookmark->value == NULL ||
		reason_to_copy(source, bookmark) != NULL)
		return false;
	move_to_round_end(source, bookmark);
	return true;
}

/* A delete names its row by the primary key alone. */
static void
check_key(const SpannerSource *source)
{
	const SourceSpec *spec = source->base.spec;
	RowSchema *keyed = row_schema_copy(source->schema);
	bool is_primary = source->schema->nkeys > 0;

	if (spec->key != NIL)
		row_set_key(keyed, spec->key);
	for (int i = 0; i < keyed->ncolumns; i++)
		is_primary &= row_is_key(keyed, i) == row_is_key(source->schema, i);
	if (!is_primary)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a cdc job needs the primary key of table \"%s\" as its key", spec->table),
				errdetail("A change stream names a deleted row by nothing else."),
				errhint("Leave out \"key\", and have all of the primary key in \"select\"."));
}

static Followed *
join_feed(Source *base, const ChangeStream *stream, int memory_kb)
{
	SpannerSource *source = (SpannerSource *) base;
	const char *where = base->spec->where;

	if (where != NULL && spanner_looks_beyond_row(stream->dialect, where))
		feed_refuse_condition();
	describe_with(source, stream->client, stream->dialect);
	check_key(source);
	change_stream_check_watches(stream, source->table, where == NULL ? source->schema : NULL);
	source->stream = stream;
	source->followed = followed_create(source->table, memory_kb);
	return source->followed;
}

static Feed *
open_feed(Source *base, const char *job)
{
	return change_feed_open(base->spec, &((SpannerSource *) base)->options, join_feed);
}

static bool
check_access(Source *base)
{
	return spanner_check_access(base->spec->server);
}

static void
rehearse(Source *base, ReadRequest *request)
{
	SpannerSource *source = (SpannerSource *) base;
	const Replication *replication = &base->spec->replication;

	source->is_dry = true;
	if (replication->type == REPLICATION_CDC)
		join_feed(base, change_stream_find(source->client, replication->change_stream),
				  feed_table_memory_kb(list_make1(base)));
	else
		read_snapshot(source, request);
	if (replication->type == REPLICATION_INCREMENTAL)
		spanner_advise_on_cursor(source->client, source->dialect, source->table, base->spec,
								 request);
}

static List *
list_tables(Source *base)
{
	return spanner_list_tables(
		spanner_client_create(base->spec->server, &((SpannerSource *) base)->options));
}

typedef struct SourceSide
{
	SpannerSide base;
	const SpannerSource *source;
	SpannerRows rows;
	SpannerStatement statement;
} SourceSide;

static SpannerStream *
open_for_side(const SpannerSide *base, const char *sql, const SpannerType **row_type)
{
	SourceSide *side = (SourceSide *) base;

	side->statement.sql = sql;
	return open_rows(side->source, &side->rows, &side->statement, row_type);
}

static Side *
inspect(Source *base)
{
	const SpannerSource *source = (SpannerSource *) base;
	SourceSide *side = palloc(sizeof(SourceSide));
	const char *filter = NULL;

	*side = (SourceSide){
		{.dialect = source->dialect, .row_type = source->row_type, .open = open_for_side},
		source,
		{palloc0(sizeof(ReadRequest)), source->row_type},
		{.params = source->params, .may_be_slow = true},
	};
	if (base->spec->replication.initial_value != NULL)
		begin_cursor(source, &side->rows);
	if (side->rows.cursor != NULL && cursor_lower_bound(side->rows.cursor) != NULL)
		filter = past_bookmark(source, &side->rows, &side->statement);
	spanner_side_init(&side->base, select_sql(source, NULL), filter);
	return &side->base.base;
}

static const SourceOps spanner_source_ops = {
	.describe = describe,
	.read = read_rows,
	.look_up = look_up,
	.parse_name = spanner_parse_name,
	.list_tables = list_tables,
	.open_feed = open_feed,
	.skip = skip,
	.check_access = check_access,
	.rehearse = rehearse,
	.inspect = inspect,
};

Source *
spanner_source_define(const SourceSpec *spec, Config *config)
{
	static const char *const priorities[] = {"low", "medium", "high", NULL};
	SpannerSource *source = palloc0(sizeof(SpannerSource));
	bool incremental = spec->replication.type == REPLICATION_INCREMENTAL;

	source->base = (Source){&spanner_source_ops, spec};
	source->params = spanner_read_params(config, incremental);
	source->batch_size = config_int(config, "batch_size", DEFAULT_BATCH_SIZE, 0, MAX_BATCH_SIZE);
	source->options.priority = PRIORITY_LOW + config_choice(config, "priority", priorities, 0);
	source->options.staleness =
		(int64) (USECS_PER_SEC *
				 config_number(config, "exact_staleness_secs", 0, 0, MAX_STALENESS_SECS));

	if (config_bool(config, "data_boost", false))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"data_boost\" is not supported by this version of rivet"),
				errhint("Leave it out.  Reads have low priority by default."));
	if (incremental && spec->replication.column == NULL)
		config_missing(config, "replication.column", "A Spanner source needs a cursor column.");
	if (incremental && spec->query != NULL && spanner_has_limit(DIALECT_GOOGLESQL, spec->query) &&
		spanner_has_limit(DIALECT_POSTGRESQL, spec->query))
		cursor_refuse_limit();
	if (spec->replication.initial_value == NULL && names_bookmark(spec, DIALECT_GOOGLESQL) &&
		names_bookmark(spec, DIALECT_POSTGRESQL))
		config_missing(config, "replication.initial_value", "@bookmark needs it in the first run.");
	return &source->base;
}
