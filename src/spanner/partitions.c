/*
 * partitions.c
 *		Reading a change stream between two times, one partition after another.
 *
 * A key belongs to one partition at a time, and a partition begins when its parents end.  So
 *reading the partitions in the order in which they began puts each after all its parents, and keeps
 *every key's changes in order.  Each read finds its partitions anew, and no token outlives it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "row/cursor_value.h"
#include "spanner/change_stream.h"
#include "spanner/parse.h"
#include "spanner/record.h"
#include "spanner/stream.h"
#include "spanner/struct_json.h"

/* Heartbeats only show that the call is alive. */
#define HEARTBEAT_MS "1000"

typedef struct Partition
{
	const char *token; /* NULL for the query that finds the first partitions */
	TimestampTz start;
	bool was_read;
} Partition;

typedef struct StreamRead
{
	const ChangeStream *stream;
	List *tables;
	TimestampTz end;

	MemoryContext context;
	List *partitions;
	int64 bytes;
} StreamRead;

char *
change_stream_format_time(TimestampTz time)
{
	CursorType type = cursor_type("", TIMESTAMPTZOID, InvalidOid, true);

	return cursor_value_format(&type, &(CursorValue){TimestampTzGetDatum(time)});
}

/* Each parent of a merged partition announces it. */
static void
add_partition(StreamRead *read, Wire token, TimestampTz start)
{
	MemoryContext caller;
	Partition *partition;
	ListCell *cell;

	if (wire_size(token) == 0)
		wire_malformed("A partition of the change stream has no token.");
	for_each_from(cell, read->partitions, 1)
	{
		if (wire_equals(token, ((Partition *) lfirst(cell))->token))
			return;
	}
	caller = MemoryContextSwitchTo(read->context);
	partition = palloc(sizeof(Partition));
	*partition = (Partition){pnstrdup(token.at, wire_size(token)), start};
	read->partitions = lappend(read->partitions, partition);
	MemoryContextSwitchTo(caller);
}

static void
take_children(StreamRead *read, Wire record)
{
	TimestampTz start = record_time(record_member(record, "start_timestamp"));
	Wire children = record_contents(record_member(record, "child_partitions"));
	Wire child;

	while (start <= read->end && record_next_element(&children, &child))
		add_partition(read, record_text(record_member(child, "token")), start);
}

static RowOp
op_of(Wire mod_type)
{
	if (wire_equals(mod_type, "INSERT"))
		return ROW_INSERT;
	if (wire_equals(mod_type, "UPDATE"))
		return ROW_UPDATE;
	if (!wire_equals(mod_type, "DELETE"))
		wire_malformed("A change is of no known kind.");
	return ROW_DELETE;
}

static void
give_to_tables(StreamRead *read, Wire table_name, const ChangeRecord *change)
{
	TableName name =
		spanner_parse_name(text_from_utf8(pnstrdup(table_name.at, wire_size(table_name))));
	const char *schema =
		name.schema != NULL ? name.schema : spanner_default_schema(read->stream->dialect);
	ListCell *cell;

	foreach(cell, read->tables)
	{
		Followed *followed = lfirst(cell);

		if (strcmp(followed->table->name, name.table) == 0 &&
			strcmp(followed->table->schema, schema) == 0)
		{
			followed_add(followed, change);
			read->bytes += (int64) wire_size(change->mods);
		}
	}
}

static void
take_change(StreamRead *read, Wire record)
{
	Wire members = record_contents(record);
	Wire commit = wire_of(record.at, 0);
	Wire sequence = commit;
	Wire mod_type = commit;
	Wire table = commit;
	ChangeRecord change = {.mods = commit};
	Wire name;
	Wire value;

	while (record_next_member(&members, &name, &value))
	{
		if (wire_equals(name, "commit_timestamp"))
			commit = value;
		else if (wire_equals(name, "record_sequence"))
			sequence = record_text(value);
		else if (wire_equals(name, "mod_type"))
			mod_type = record_text(value);
		else if (wire_equals(name, "table_name"))
			table = record_text(value);
		else if (wire_equals(name, "mods"))
			change.mods = value;
	}
	change.commit = record_time(commit);
	change.op = op_of(mod_type);
	if (!spanner_parse_int64(sequence, &change.sequence) || change.sequence < 0 ||
		change.sequence > PG_INT32_MAX || wire_size(table) == 0 || wire_size(change.mods) == 0)
		wire_malformed("A change record lacks its sequence number, its table or its changes.");
	give_to_tables(read, table, &change);
}

/* GoogleSQL wraps the whole, and each kind of record, in an array. */
static void
take_records(StreamRead *read, Wire json, void (*take)(StreamRead *, Wire))
{
	Wire elements = record_contents(json);
	Wire element;

	if (wire_size(json) > 0 && *json.at == '{')
		take(read, json);
	else
	{
		while (record_next_element(&elements, &element))
			take(read, element);
	}
}

static void
take_any(StreamRead *read, Wire record)
{
	Wire members = record_contents(record);
	Wire kind;
	Wire value;

	while (record_next_member(&members, &kind, &value))
	{
		if (wire_equals(kind, "data_change_record"))
			take_records(read, value, take_change);
		else if (wire_equals(kind, "child_partitions_record"))
			take_records(read, value, take_children);
	}
}

static SpannerParam *
text_param(const char *name, SpannerCode code, const char *text)
{
	SpannerParam *param = spanner_param(name, code);

	if (text != NULL)
		spanner_param_set_text(param, text);
	return param;
}

static SpannerStatement
partition_query(const StreamRead *read, const Partition *partition)
{
	SpannerDialect dialect = read->stream->dialect;
	bool google = dialect == DIALECT_GOOGLESQL;
	char *function = spanner_quote_name(
		dialect, psprintf(google ? "READ_%s" : "read_json_%s", read->stream->name));

	return (SpannerStatement){
		.sql = psprintf(google ? "SELECT ChangeRecord FROM %s(start_timestamp => @p1, "
								 "end_timestamp => @p2, partition_token => @p3, "
								 "heartbeat_milliseconds => " HEARTBEAT_MS ")"
							   : "SELECT * FROM \"spanner\".%s($1, $2, $3, " HEARTBEAT_MS ", null)",
						function),
		.params = list_make3(
			text_param("p1", SPANNER_TIMESTAMP, change_stream_format_time(partition->start)),
			text_param("p2", SPANNER_TIMESTAMP, change_stream_format_time(read->end)),
			text_param("p3", SPANNER_STRING, partition->token)),
		.may_be_slow = true,
		.reads_changes = true,
	};
}

/* GoogleSQL's structs become the JSON that the PostgreSQL dialect sends. */
static void
read_partition(StreamRead *read, const Partition *partition)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "Spanner record", ALLOCSET_DEFAULT_SIZES);
	SpannerStatement query = partition_query(read, partition);
	const SpannerType *row_type;
	SpannerStream *rows = spanner_stream_open(read->stream->client, &query, NULL, &row_type);
	const SpannerValue *values;

	while ((values = spanner_stream_next(rows)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		StringInfoData json;

		initStringInfo(&json);
		if (row_type->nfields != 1 || !spanner_json_append(&json, row_type->fields[0].type, values))
			wire_malformed("A change record is not of its type.");
		take_records(read, wire_of(json.data, json.len), take_any);
		run_totals.bytes += (int64) spanner_stream_row_size(rows);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	spanner_stream_close(rows);
}

static Partition *
earliest_unread(List *partitions)
{
	Partition *earliest = NULL;
	ListCell *cell;

	foreach(cell, partitions)
	{
		Partition *partition = lfirst(cell);

		if (!partition->was_read && (earliest == NULL || partition->start < earliest->start))
			earliest = partition;
	}
	return earliest;
}

/* Commit timestamps are whole microseconds. */
int64
change_stream_read(const ChangeStream *stream, List *tables, TimestampTz start, TimestampTz end)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "Spanner partitions", ALLOCSET_DEFAULT_SIZES);
	MemoryContext scratch =
		AllocSetContextCreate(context, "Spanner partition", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Partition root = {NULL, start + 1};
	StreamRead read = {stream, tables, end, context, list_make1(&root)};
	Partition *partition;

	MemoryContextSwitchTo(scratch);
	while ((partition = earliest_unread(read.partitions)) != NULL)
	{
		read_partition(&read, partition);
		partition->was_read = true;
		MemoryContextReset(scratch);
	}
	if (list_length(read.partitions) == 1)
		wire_malformed("The change stream has no partitions.");
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return read.bytes;
}
