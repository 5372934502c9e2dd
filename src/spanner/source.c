/*
 * source.c
 *		Defining a table or query of Spanner as a source.
 */
#include "postgres.h"

#include "spanner/advice.h"
#include "spanner/capture.h"
#include "spanner/change_feed.h"
#include "spanner/incremental.h"
#include "spanner/lookup.h"
#include "spanner/params.h"
#include "spanner/pull.h"
#include "spanner/restart.h"
#include "spanner/side.h"
#include "spanner/source.h"

#define MAX_BATCH_SIZE 1000000
#define MAX_STALENESS_SECS (7 * SECS_PER_DAY)

static RowSchema *
describe(Source *base)
{
	SpannerSource *source = (SpannerSource *) base;

	if (source->followed == NULL)
	{
		SpannerClient *client = spanner_client_create(base->spec->server, &source->options);

		spanner_describe(source, client, spanner_find_dialect(client));
	}
	return source->schema;
}

static void
read_once(const SpannerSource *source, ReadRequest *request)
{
	if (source->followed != NULL)
		spanner_capture_read(source, request);
	else if (source->base.spec->replication.type == REPLICATION_INCREMENTAL)
		spanner_incremental_read(source, request);
	else
		spanner_pull_run(spanner_pull_begin(spanner_select_all(source, request), NULL, true));
}

static void
read_rows(Source *base, ReadRequest *request)
{
	spanner_read_or_restart((SpannerSource *) base, request, read_once);
}

static Feed *
open_feed(Source *base, const char *job)
{
	return change_feed_open(base->spec, &((SpannerSource *) base)->options, spanner_capture_join);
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
	SpannerSelection *selection = replication->type == REPLICATION_INCREMENTAL
									  ? spanner_incremental_select(source, request)
									  : spanner_select_all(source, request);

	if (replication->type == REPLICATION_CDC)
		spanner_capture_join(base, change_stream_find(source->client, replication->change_stream),
							 feed_table_memory_kb(list_make1(base)));
	else
		spanner_select_emit(selection, true);
	if (source->options.data_boost)
		spanner_pool_add_split(spanner_pool_create(source->client, &selection->rows, 1),
							   spanner_select_query(selection, false), true);
	if (replication->type == REPLICATION_INCREMENTAL)
	{
		cursor_end(selection->rows.cursor);
		spanner_advise_on_cursor(source->client, source->dialect, source->table, base->spec,
								 request);
	}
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
	SpannerSelection *selection;
} SourceSide;

static SpannerStream *
open_for_side(const SpannerSide *base, const char *sql, const SpannerType **row_type)
{
	const SpannerSelection *selection = ((const SourceSide *) base)->selection;
	SpannerQuery query = spanner_select_bind(selection, sql, false);

	return spanner_stream_open(selection->source->client, query.statement, query.alternative,
							   row_type);
}

static Side *
inspect(Source *base)
{
	const SpannerSource *source = (SpannerSource *) base;
	SourceSide *side = palloc(sizeof(SourceSide));

	*side = (SourceSide){
		{.dialect = source->dialect, .row_type = source->row_type, .open = open_for_side},
		spanner_select_all(source, palloc0(sizeof(ReadRequest))),
	};
	if (base->spec->replication.initial_value != NULL)
	{
		spanner_select_cursor(side->selection, spanner_client_read_time(source->client));
		spanner_select_past_bookmark(side->selection);
	}
	spanner_side_init(&side->base, spanner_source_sql(source), side->selection->filter);
	return &side->base.base;
}

static const SourceOps spanner_source_ops = {
	.describe = describe,
	.read = read_rows,
	.look_up = spanner_look_up,
	.parse_name = spanner_parse_name,
	.list_tables = list_tables,
	.open_feed = open_feed,
	.skip = spanner_capture_skip,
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
	source->batch_size =
		config_int(config, "batch_size", SPANNER_DEFAULT_BATCH_SIZE, 0, MAX_BATCH_SIZE);
	source->options.priority = PRIORITY_LOW + config_choice(config, "priority", priorities, 0);
	source->options.staleness =
		(int64) (USECS_PER_SEC *
				 config_number(config, "exact_staleness_secs", 0, 0, MAX_STALENESS_SECS));
	source->options.data_boost = config_bool(config, "data_boost", false);

	if (source->options.data_boost && !spanner_pull_may_split(spec, DIALECT_GOOGLESQL) &&
		!spanner_pull_may_split(spec, DIALECT_POSTGRESQL))
		config_reject(config, "data_boost",
					  "It needs partitions, and a query with ORDER BY or LIMIT has none.",
					  "Leave out that clause, or \"data_boost\".");
	if (incremental && spec->replication.column == NULL)
		config_missing(config, "replication.column", "A Spanner source needs a cursor column.");
	if (incremental && spec->query != NULL && spanner_has_limit(DIALECT_GOOGLESQL, spec->query) &&
		spanner_has_limit(DIALECT_POSTGRESQL, spec->query))
		cursor_refuse_limit();
	if (spec->replication.initial_value == NULL &&
		spanner_names_bookmark(spec, DIALECT_GOOGLESQL) &&
		spanner_names_bookmark(spec, DIALECT_POSTGRESQL))
		config_missing(config, "replication.initial_value", "@bookmark needs it in the first run.");
	return &source->base;
}
