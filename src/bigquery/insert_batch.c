/*
 * insert_batch.c
 *		Reading insertAll's reply, which has status 200 even if every row failed.
 *
 * The rows that it lists were not stored, and all others were.  One invalid row stops the whole
 * request, and the innocent rows are then listed as "stopped".
 */
#include "postgres.h"

#include "bigquery/insert_batch.h"
#include "net/loop.h"
#include "net/remote.h"
#include "row/show.h"

typedef struct RowError
{
	int index;
	const char *reason;
	const char *location;
	const char *message;
} RowError;

/* In order of how much a row's error has to tell. */
typedef enum Verdict
{
	VERDICT_NONE,
	VERDICT_STOPPED,
	VERDICT_TRANSIENT,
	VERDICT_REFUSED,
} Verdict;

static BatchRow *
batch_rows(const Batch *batch)
{
	return (BatchRow *) batch->rows.data;
}

void
batch_close(Batch *batch)
{
	batch->body.len--;
	appendStringInfoString(&batch->body, BATCH_CLOSING);
}

/* We send only columns that the table has, but streaming learns of a new one late. */
static bool
names_unknown_column(const RowError *error)
{
	return strstr(error->message, "no such field") != NULL;
}

static Verdict
judge(const RowError *error)
{
	static const char *const transient[] = {"backendError", "internalError", "timeout",
											"rateLimitExceeded"};

	if (strcmp(error->reason, "stopped") == 0)
		return VERDICT_STOPPED;
	for (size_t i = 0; i < lengthof(transient); i++)
	{
		if (strcmp(error->reason, transient[i]) == 0)
			return VERDICT_TRANSIENT;
	}
	return names_unknown_column(error) ? VERDICT_TRANSIENT : VERDICT_REFUSED;
}

static const char *
string_or_empty(const json_t *object, const char *key)
{
	const char *text = net_json_string(object, key);

	return text != NULL ? text : "";
}

/* Values are read back from the request, which costs nothing until a row is refused. */
static const char **
sent_texts(const Batch *batch, int index, const RowPlan *plan)
{
	const BatchRow *sent = &batch_rows(batch)[index];
	const json_t *entry = net_json_own(
		json_loadb(batch->body.data + sent->start, sent->length, JSON_ALLOW_NUL, NULL));
	const char **texts = palloc0(sizeof(char *) * plan->schema->ncolumns);
	ListCell *cell;

	foreach(cell, plan->columns)
	{
		const ValuePlan *column = lfirst(cell);
		const json_t *value = json_object_get(json_object_get(entry, "json"), column->type->name);

		if (value != NULL && !json_is_null(value))
			texts[column->index] = remote_cstring(json_is_string(value) ? json_string_value(value)
																		: net_json_dump(value));
	}
	return texts;
}

static char *
describe_row(const Batch *batch, int index, const RowPlan *plan)
{
	const RowSchema *schema = plan->schema;
	const char **texts = sent_texts(batch, index, plan);
	const char **keys = palloc(sizeof(char *) * schema->nkeys);

	for (int i = 0; i < schema->nkeys; i++)
		keys[i] = texts[schema->keys[i]];
	return row_describe_texts(schema, keys, batch_rows(batch)[index].number);
}

static void
set_aside(const Batch *batch, const RowError *error, const RowPlan *plan, Letters *letters)
{
	const char *column = *error->location != '\0' ? remote_cstring(error->location) : NULL;

	letters_refuse(
		letters, batch_rows(batch)[error->index].number, column,
		&(ValueFault){ERRCODE_DATA_EXCEPTION,
					  psprintf("BigQuery refused it: %s", remote_cstring(error->message)),
					  BIGQUERY_ROW_REMEDY},
		show_texts(plan->schema, sent_texts(batch, error->index, plan), column));
}

/* BigQuery's words may quote the value, so they stay out of the primary message. */
static void
raise_row_error(const Batch *batch, const RowError *error, const BigQueryTable *table)
{
	bool refused = judge(error) == VERDICT_REFUSED;

	ereport(ERROR, errcode(refused ? ERRCODE_DATA_EXCEPTION : ERRCODE_CONNECTION_FAILURE),
			refused && *error->location != '\0'
				? errmsg("BigQuery refused a value in column \"%s\" of table \"%s\"",
						 remote_cstring(error->location), table->name)
				: errmsg("BigQuery did not store a row in table \"%s\"", table->name),
			errdetail("Row %s: %s (%s)", describe_row(batch, error->index, table->plan),
					  remote_cstring(error->message), remote_cstring(error->reason)),
			errhint("%s", refused ? BIGQUERY_ROW_REMEDY "  " DEAD_LETTER_HINT
								  : "Run the job again later."));
}

static void
raise_malformed(const BigQueryTable *table)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("BigQuery's reply does not say which rows \"%s\" stored", table->name),
			errhint("Run the job again."));
}

/* An entry of "insertErrors" has one or more errors. */
static RowError
read_error(const json_t *entry, size_t number)
{
	const json_t *json = json_array_get(json_object_get(entry, "errors"), number);

	return (RowError){(int) json_integer_value(json_object_get(entry, "index")),
					  string_or_empty(json, "reason"), string_or_empty(json, "location"),
					  string_or_empty(json, "message")};
}

/* Only "invalid" is known to be the row's own fault.  Returns whether there was such a row. */
static bool
set_invalid_aside(const Batch *batch, const json_t *entries, bool *listed, const RowPlan *plan,
				  Letters *letters)
{
	bool found = false;

	for (size_t i = 0; i < json_array_size(entries); i++)
	{
		const json_t *entry = json_array_get(entries, i);

		for (size_t j = 0; j < json_array_size(json_object_get(entry, "errors")); j++)
		{
			RowError error = read_error(entry, j);

			if (!listed[error.index] || judge(&error) != VERDICT_REFUSED ||
				strcmp(error.reason, "invalid") != 0)
				continue;
			set_aside(batch, &error, plan, letters);
			listed[error.index] = false;
			found = true;
		}
	}
	return found;
}

/* Marks the listed rows, and returns the error that tells most. */
static RowError
read_errors(const json_t *entries, int count, bool *listed, const BigQueryTable *table)
{
	RowError worst = {0, "", "", ""};
	Verdict worst_verdict = VERDICT_NONE;

	for (size_t i = 0; i < json_array_size(entries); i++)
	{
		const json_t *index = json_object_get(json_array_get(entries, i), "index");
		const json_t *errors = json_object_get(json_array_get(entries, i), "errors");
		json_int_t row = json_is_integer(index) ? json_integer_value(index) : -1;

		if (row < 0 || row >= count || json_array_size(errors) == 0)
			raise_malformed(table);
		listed[row] = true;
		for (size_t j = 0; j < json_array_size(errors); j++)
		{
			RowError error = read_error(json_array_get(entries, i), j);
			Verdict verdict = judge(&error);

			if (verdict > worst_verdict || (verdict == worst_verdict && row < worst.index))
			{
				worst = error;
				worst_verdict = verdict;
			}
		}
	}
	return worst;
}

static void
keep_rows(Batch *batch, const bool *listed)
{
	BatchRow *rows = batch_rows(batch);
	int count = batch_row_count(batch);
	int kept = 0;

	batch->body.len = strlen(BATCH_OPENING);
	for (int i = 0; i < count; i++)
	{
		if (!listed[i])
			continue;
		memmove(batch->body.data + batch->body.len, batch->body.data + rows[i].start,
				rows[i].length);
		rows[kept++] = (BatchRow){rows[i].number, batch->body.len, rows[i].length};
		batch->body.len += rows[i].length;
		batch->body.data[batch->body.len++] = ',';
	}
	batch->rows.len = (int) sizeof(BatchRow) * kept;
	batch_close(batch);
}

void
batch_settle(Batch *batch, const HttpReply *reply, const BigQueryTable *table, Letters *letters)
{
	const json_t *entries = json_object_get(net_json_reply("BigQuery", reply), "insertErrors");
	int count = batch_row_count(batch);
	bool *listed;
	RowError worst;
	int64 delay;

	if (entries != NULL && !json_is_array(entries) && !json_is_null(entries))
		raise_malformed(table);
	if (json_array_size(entries) == 0)
	{
		batch->rows.len = 0;
		return;
	}

	listed = palloc0(sizeof(bool) * count);
	worst = read_errors(entries, count, listed, table);

	/* Some rows were stored, so the rest have a full set of tries. */
	if (memchr(listed, false, count) != NULL)
		batch->retry = (Retry){0};
	if (names_unknown_column(&worst) && bigquery_table_is_settling(table))
		batch->retry.spent = 0;
	if (letters != NULL && set_invalid_aside(batch, entries, listed, table->plan, letters))
		delay = 0;
	else
		delay = judge(&worst) == VERDICT_REFUSED ? -1 : retry_next_delay(&batch->retry, 0, false);
	if (delay < 0)
		raise_row_error(batch, &worst, table);
	keep_rows(batch, listed);
	batch->due = loop_now() + delay;
}
