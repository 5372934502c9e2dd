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

#define SIGNATURE "Maintained by rivet, which overwrites any edit."
#define OPENING "-- " SIGNATURE "\nSELECT"
#define INNER_OPENING "SELECT /* " SIGNATURE " Version %s. */\n "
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

const SqlDialect sql_dialect_databricks = {
	.escapes = {['`'] = "``"},
	.key_forms = {[LOGICAL_JSON] = {"TO_JSON(", ")"}},
	.drops_leading_comment = true,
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

char *
sql_column(const SqlDialect *dialect, const char *alias, const LogicalType *field)
{
	return psprintf("%s.%s", alias, sql_quote_name(dialect, field->name));
}

char *
sql_key_form(const SqlDialect *dialect, const LogicalType *field, const char *value)
{
	const char *before = dialect->key_forms[field->kind].before;

	if (before == NULL)
		return pstrdup(value);
	return psprintf("%s%s%s", before, value, dialect->key_forms[field->kind].after);
}

const char *
sql_type(const SqlDialect *dialect, const TypeSystem *system, const LogicalType *type)
{
	StringInfo fields;
	ListCell *cell;

	if (type->kind == LOGICAL_LIST)
		return psprintf("ARRAY<%s>", sql_type(dialect, system, linitial(type->members)));
	if (type->kind != LOGICAL_STRUCT)
		return system->type_name(type);
	fields = makeStringInfo();
	foreach(cell, type->members)
	{
		const LogicalType *field = lfirst(cell);

		appendStringInfo(fields, "%s%s %s", fields->len > 0 ? ", " : "",
						 sql_quote_name(dialect, field->name), sql_type(dialect, system, field));
	}
	return psprintf("STRUCT<%s>", fields->data);
}

bool
change_view_marks_deletes(Config *config)
{
	static const char *const choices[] = {"omit", "mark", NULL};

	return config_choice(config, "deletes", choices, 0) == 1;
}

void
change_view_check_deletes(bool marks_deletes, const Sink *sink)
{
	if (marks_deletes && sink->mode != MODE_CHANGES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"deletes\": \"mark\" has no effect in mode \"%s\"",
					   sink_mode_names[sink->mode]),
				errhint("Remove it, or use \"mode\": \"changes\"."));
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

static const char *
cast_of(const ChangeView *view, const LogicalType *field)
{
	for (int i = 0; view->casts != NULL && i < list_length(view->plan->table->members); i++)
	{
		if (list_nth(view->plan->table->members, i) == field)
			return view->casts[i];
	}
	return NULL;
}

static char *
column_sql(const ChangeView *view, const char *alias, const LogicalType *field, const char *cast)
{
	char *value = sql_column(view->dialect, alias, field);

	return cast != NULL ? psprintf("CAST(%s AS %s)", value, cast) : value;
}

/* Those of the log, so that a column which the source has dropped keeps its earlier values. */
static char *
column_list(const ChangeView *view, const char *alias, bool with_casts)
{
	StringInfo list = makeStringInfo();
	ListCell *cell;

	foreach(cell, view->plan->table->members)
	{
		const LogicalType *field = lfirst(cell);
		const char *cast = with_casts ? cast_of(view, field) : NULL;

		if (view->marks_deletes && pg_strcasecmp(field->name, IS_DELETED_NAME) == 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" has a name that \"deletes\": \"mark\" uses itself",
						   field->name),
					errhint("Give it another \"name\" in the sink's \"columns\"."));
		if (is_leading(view, field))
			continue;
		appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "",
						 column_sql(view, alias, field, cast));
		if (cast != NULL)
			appendStringInfo(list, " AS %s", sql_quote_name(view->dialect, field->name));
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
		const char *value = column_sql(view, "__log", field, cast_of(view, field));

		appendStringInfo(list, "%s%s", i > 0 ? ", " : "",
						 sql_key_form(view->dialect, field, value));
		if (view->dialect->key_forms[field->kind].before != NULL)
			appendStringInfo(list, ", %s IS NULL", value);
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
change_view_latest_sql(const ChangeView *view, const char *where)
{
	return psprintf("  SELECT __log." OP ", %s\n"
					"  FROM %s AS __log\n"
					"%s\n"
					"  QUALIFY ROW_NUMBER() OVER (PARTITION BY %s\n"
					"    ORDER BY __log." POS " DESC, __log." SEQ " DESC) = 1",
					column_list(view, "__log", false), view->log, where, key_list(view));
}

char *
change_view_sql(const ChangeView *view)
{
	return psprintf("%s %s%s\n"
					"FROM (\n%s\n) AS __latest%s",
					view->dialect->drops_leading_comment ? psprintf(INNER_OPENING, view->version)
														 : OPENING,
					column_list(view, "__latest", true),
					view->marks_deletes ? ", __latest." OP " = 'delete' AS " IS_DELETED_NAME : "",
					change_view_latest_sql(view, rows_in_force(view)),
					view->marks_deletes ? "" : "\nWHERE __latest." OP " <> 'delete'");
}

/* The signature must open the query, so that a view which embeds ours is not taken for it. */
void
change_view_check_ours(const char *found_sql, const char *name, const char *log, const char *key)
{
	const char *signature = found_sql != NULL ? strstr(found_sql, SIGNATURE) : NULL;

	if (signature != NULL && signature - found_sql <= (ptrdiff_t) strlen("SELECT /* "))
		return;
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
			found_sql != NULL ? errmsg("\"%s\" is a view that rivet did not create", name)
							  : errmsg("\"%s\" exists, and is not a view", name),
			errdetail("Mode \"changes\" needs that name for its view of \"%s\".", log),
			errhint("Choose another \"%s\", or rename or drop what has the name.  To add "
					"rows to a table, use \"mode\": \"append\".",
					key));
}

const char *
change_view_live_rows(const char *name, bool marks_deletes)
{
	return marks_deletes ? psprintf("(SELECT * FROM %s WHERE NOT " IS_DELETED_NAME ")", name)
						 : name;
}
