/*
 * change_view.c
 *		The query that shows the current state of a change log.
 *
 * Every column is read through an alias, since a bare name that is also its table's means the whole
 * row.  Deletes are filtered after ranking, or an older version would take their place.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "format/change_view.h"
#include "row/changes.h"

#define SIGNATURE "-- Maintained by rivet"
#define IS_DELETED_NAME "__is_deleted"
#define OP CHANGES_OP_NAME
#define POS CHANGES_POS_NAME
#define SEQ CHANGES_SEQ_NAME

const SqlDialect sql_dialect_bigquery = {
	.escapes = {['`'] = "\\`", ['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r"},
	.key_forms =
		{
			/* Adding 0 makes -0 and 0 one key, as they are in the source. */
			[LOGICAL_FLOAT64] = {"CAST(", " + 0 AS STRING)"},
			[LOGICAL_JSON] = {"TO_JSON_STRING(", ")"},
			[LOGICAL_LIST] = {"TO_JSON_STRING(", ")"},
			[LOGICAL_STRUCT] = {"TO_JSON_STRING(", ")"},
			[LOGICAL_GEOGRAPHY] = {"ST_ASBINARY(", ")"},
		},
};

char *
sql_quote_name(const SqlDialect *dialect, const char *name)
{
	StringInfo quoted = makeStringInfo();

	appendStringInfoChar(quoted, '`');
	for (const unsigned char *at = (const unsigned char *) name; *at != '\0'; at++)
	{
		if (*at < lengthof(dialect->escapes) && dialect->escapes[*at] != NULL)
			appendStringInfoString(quoted, dialect->escapes[*at]);
		else
			appendStringInfoChar(quoted, (char) *at);
	}
	appendStringInfoChar(quoted, '`');
	return quoted->data;
}

bool
change_view_marks_deletes(Config *config)
{
	static const char *const choices[] = {"omit", "mark", NULL};

	return config_choice(config, "deletes", choices, 0) == 1;
}

static const LogicalType *
field_of(const ChangeView *view, int column)
{
	return ((const ValuePlan *) list_nth(view->plan->columns, column))->type;
}

static bool
is_leading(const ChangeView *view, const LogicalType *field)
{
	for (int i = 0; i < CHANGES_COLUMNS; i++)
	{
		if (field_of(view, i) == field)
			return true;
	}
	return false;
}

/* Those of the log, so that a column which the source has dropped keeps its earlier values. */
static char *
column_list(const ChangeView *view, const char *alias)
{
	StringInfo list = makeStringInfo();
	ListCell *cell;

	foreach(cell, view->plan->table->members)
	{
		const LogicalType *field = lfirst(cell);

		if (view->marks_deletes && pg_strcasecmp(field->name, IS_DELETED_NAME) == 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" has a name that \"deletes\": \"mark\" uses itself",
						   field->name),
					errhint("Give it another \"name\" in the sink's \"columns\"."));
		if (!is_leading(view, field))
			appendStringInfo(list, "%s%s.%s", list->len > 0 ? ", " : "", alias,
							 sql_quote_name(view->dialect, field->name));
	}
	return list->data;
}

/* A window puts NULLs together, but the text of a NULL may be that of a JSON null. */
static char *
key_list(const ChangeView *view)
{
	const RowSchema *schema = view->plan->schema;
	StringInfo list = makeStringInfo();

	for (int i = 0; i < schema->nkeys; i++)
	{
		const LogicalType *field = field_of(view, schema->keys[i]);
		const char *value = psprintf("__log.%s", sql_quote_name(view->dialect, field->name));
		const char *before = view->dialect->key_forms[field->kind].before;

		appendStringInfoString(list, i > 0 ? ", " : "");
		if (before != NULL)
			appendStringInfo(list, "%s%s%s, %s IS NULL", before, value,
							 view->dialect->key_forms[field->kind].after, value);
		else
			appendStringInfoString(list, value);
	}
	return list->data;
}

/* The aggregates make __cut one row, of NULLs if there is no "truncate". */
static char *
rows_in_force(const ChangeView *view)
{
	char *last_position = psprintf(
		"(SELECT MAX(__any." POS ") FROM %s AS __any WHERE __any." OP " = 'truncate')", view->log);

	if (view->is_full)
		return psprintf("  WHERE __log." OP " <> 'truncate' AND __log." POS " =\n    %s",
						last_position);
	return psprintf("  CROSS JOIN (\n"
					"    SELECT MAX(__last." POS ") AS pos, MAX(__last." SEQ ") AS seq\n"
					"    FROM %s AS __last\n"
					"    WHERE __last." OP " = 'truncate' AND __last." POS " =\n"
					"      %s\n"
					"  ) AS __cut\n"
					"  WHERE __log." OP " <> 'truncate' AND (__cut.pos IS NULL OR __log." POS
					" > __cut.pos\n"
					"    OR (__log." POS " = __cut.pos AND __log." SEQ " > __cut.seq))",
					view->log, last_position);
}

char *
change_view_sql(const ChangeView *view)
{
	return psprintf(SIGNATURE ", which overwrites any edit.\n"
							  "SELECT %s%s\n"
							  "FROM (\n"
							  "  SELECT __log." OP ", %s\n"
							  "  FROM %s AS __log\n"
							  "%s\n"
							  "  QUALIFY ROW_NUMBER() OVER (PARTITION BY %s\n"
							  "    ORDER BY __log." POS " DESC, __log." SEQ " DESC) = 1\n"
							  ") AS __latest%s",
					column_list(view, "__latest"),
					view->marks_deletes ? ", __latest." OP " = 'delete' AS " IS_DELETED_NAME : "",
					column_list(view, "__log"), view->log, rows_in_force(view), key_list(view),
					view->marks_deletes ? "" : "\nWHERE __latest." OP " <> 'delete'");
}

bool
change_view_is_ours(const char *sql)
{
	return strncmp(sql, SIGNATURE, strlen(SIGNATURE)) == 0;
}
