/*
 * watch.c
 *		Whether a change stream records all that a copy needs.
 */
#include "postgres.h"

#include "base/text.h"
#include "spanner/change_stream.h"

static List *
ask_about(const ChangeStream *stream, const SpannerTable *table, const char *column,
		  const char *view)
{
	return spanner_ask(stream->client, stream->dialect, 1,
					   psprintf("SELECT %s FROM information_schema.%s WHERE change_stream_name = "
								"%%s AND table_schema = %%s AND table_name = %%s",
								column, view),
					   lcons(stream->name, spanner_table_params(table)));
}

static bool
has_answer(List *rows, const char *answer)
{
	ListCell *cell;

	foreach(cell, rows)
	{
		if (strcmp(((char **) lfirst(cell))[0], answer) == 0)
			return true;
	}
	return false;
}

static void
check_option(const ChangeStream *stream, const char *option, const char *value)
{
	if (pg_strcasecmp(option, "partition_mode") == 0 &&
		pg_strcasecmp(value, "IMMUTABLE_KEY_RANGE") != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("change stream \"%s\" has partition_mode %s, which rivet cannot read",
					   stream->name, value),
				errhint("Create a stream without that option."));
	if ((pg_strncasecmp(option, "exclude_", strlen("exclude_")) == 0 ||
		 pg_strcasecmp(option, "allow_txn_exclusion") == 0) &&
		pg_strcasecmp(value, "true") == 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("change stream \"%s\" leaves out some changes", stream->name),
			errdetail("It has the option %s, so the target would drift from the table.", option),
			errhint("Use another stream, or in Spanner: ALTER CHANGE STREAM %s SET %s(%s = "
					"false); and then rivet_reset() if the job has run.",
					stream->name, stream->dialect == DIALECT_GOOGLESQL ? "OPTIONS " : "", option));
}

static void
find_name(ChangeStream *stream, const char *wanted)
{
	List *rows =
		spanner_ask(stream->client, stream->dialect, 2,
					psprintf("SELECT change_stream_name, %s FROM information_schema.change_streams",
							 spanner_quote_name(stream->dialect, "all")),
					NIL);
	List *names = NIL;
	int alike = 0;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		names = lappend(names, row[0]);
		if (pg_strcasecmp(row[0], wanted) != 0)
			continue;
		stream->name = row[0];
		stream->watches_all = strcmp(row[1], "YES") == 0;
		if (strcmp(row[0], wanted) == 0)
			return;
		alike++;
	}
	if (alike != 1)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("change stream \"%s\" does not exist in Spanner", wanted),
				names != NIL ? errhint_nearest(wanted, names, "change streams")
							 : errhint("Create it there: CREATE CHANGE STREAM %s FOR ALL", wanted));
}

ChangeStream *
change_stream_find(SpannerClient *client, const char *name)
{
	ChangeStream *stream = palloc(sizeof(ChangeStream));
	List *options;
	ListCell *cell;

	*stream = (ChangeStream){client, spanner_find_dialect(client)};
	find_name(stream, spanner_parse_name(name).table);
	options = spanner_ask(client, stream->dialect, 2,
						  "SELECT option_name, option_value FROM "
						  "information_schema.change_stream_options WHERE change_stream_name = %s",
						  list_make1(stream->name));
	foreach(cell, options)
		check_option(stream, ((char **) lfirst(cell))[0], ((char **) lfirst(cell))[1]);
	return stream;
}

pg_noreturn static void
raise_unwatched(const ChangeStream *stream, const SpannerTable *table, const char *part)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("change stream \"%s\" does not watch %stable \"%s\"", stream->name, part,
				   table->name),
			errhint("List the table, without columns, in ALTER CHANGE STREAM %s SET FOR ..., and "
					"then use rivet_reset() if the job has run.  Or leave it out of the job.",
					stream->name));
}

void
change_stream_check_watches(const ChangeStream *stream, const SpannerTable *table,
							const RowSchema *columns)
{
	List *rows;

	if (stream->watches_all)
		return;
	rows = ask_about(stream, table, "all_columns", "change_stream_tables");
	if (rows == NIL)
		raise_unwatched(stream, table, "");
	if (has_answer(rows, "YES"))
		return;
	if (columns == NULL)
		raise_unwatched(stream, table, "all the columns that \"where\" could name in ");

	rows = ask_about(stream, table, "column_name", "change_stream_columns");
	for (int i = 0; i < columns->ncolumns; i++)
	{
		if (!row_is_key(columns, i) && !has_answer(rows, columns->columns[i].name))
			raise_unwatched(stream, table, psprintf("column \"%s\" of ", columns->columns[i].name));
	}
}
