/*
 * show.c
 *		Rows and keys as JSON objects of texts, for people to read.
 */
#include "postgres.h"

#include "pgtime.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "base/text.h"
#include "row/show.h"

#define MAX_VALUE_BYTES 256
#define MAX_ROW_BYTES 2048

FmgrInfo *
show_printers(const RowSchema *schema)
{
	FmgrInfo *printers = palloc(sizeof(FmgrInfo) * schema->ncolumns);

	for (int i = 0; i < schema->ncolumns; i++)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(schema->columns[i].typid, &output, &is_varlena);
		fmgr_info(output, &printers[i]);
	}
	return printers;
}

const char *
show_value(FmgrInfo *printers, const Row *row, int column)
{
	static pg_tz *utc;
	pg_tz *zone = session_timezone;
	const char *volatile text = NULL;

	if (row->flaws != NULL && row->flaws[column].fault != NULL)
		return row->flaws[column].text;
	if (row->isnull[column])
		return NULL;

	if (utc == NULL)
		utc = pg_tzset("GMT");
	session_timezone = utc;
	PG_TRY();
	{
		text = OutputFunctionCall(&printers[column], row->values[column]);
	}
	PG_FINALLY();
	{
		session_timezone = zone;
	}
	PG_END_TRY();
	return text;
}

void
show_member(StringInfo members, const char *name, const char *text)
{
	if (members->len > 0)
		appendStringInfoChar(members, ',');
	escape_json(members, name);
	appendStringInfoChar(members, ':');
	if (text != NULL)
		escape_json(members, text);
	else
		appendStringInfoString(members, "null");
}

char *
show_texts(const RowSchema *schema, const char *const *texts, const char *culprit)
{
	StringInfo members = makeStringInfo();

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const char *name = schema->columns[i].name;

		if (members->len < MAX_ROW_BYTES || text_equal(name, culprit))
			show_member(members, name, texts[i] ? text_clip(texts[i], MAX_VALUE_BYTES) : NULL);
	}
	return psprintf("{%s}", members->data);
}

char *
show_row(const RowSchema *schema, const Row *row, const char *culprit)
{
	FmgrInfo *printers = show_printers(schema);
	const char **texts = palloc(sizeof(char *) * schema->ncolumns);

	for (int i = 0; i < schema->ncolumns; i++)
		texts[i] = show_value(printers, row, i);
	return show_texts(schema, texts, culprit);
}
