/*
 * changes.c
 *		The three columns that lead each row of a sink in mode "changes".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "row/changes.h"

#define EPOCH_DIGITS 14
#define POSITION_DIGITS 16

const char *const row_op_names[] = {
	[ROW_INSERT] = "insert",
	[ROW_UPDATE] = "update",
	[ROW_DELETE] = "delete",
	[ROW_TRUNCATE] = "truncate",
};

static void
refuse_reserved_name(const RowSchema *log, const RowColumn *column)
{
	for (int i = 0; i < CHANGES_COLUMNS; i++)
	{
		if (pg_strcasecmp(column->target_name, log->columns[i].name) == 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" has a name that the log of changes uses itself",
						   column->target_name),
					errhint("Give it another \"name\" in the sink's \"columns\"."));
	}
}

RowSchema *
changes_schema(const RowSchema *schema)
{
	RowSchema *log = row_schema_create(CHANGES_COLUMNS + schema->ncolumns);

	row_schema_set(log, CHANGES_OP, CHANGES_OP_NAME, TEXTOID, -1);
	row_schema_set(log, CHANGES_POS, CHANGES_POS_NAME, TEXTOID, -1);
	row_schema_set(log, CHANGES_SEQ, CHANGES_SEQ_NAME, INT8OID, -1);
	for (int i = 0; i < schema->ncolumns; i++)
	{
		refuse_reserved_name(log, &schema->columns[i]);
		log->columns[CHANGES_COLUMNS + i] = schema->columns[i];
		log->columns[CHANGES_COLUMNS + i].not_null = false;
	}

	log->nkeys = schema->nkeys;
	log->keys = palloc(sizeof(int) * schema->nkeys);
	for (int i = 0; i < schema->nkeys; i++)
		log->keys[i] = CHANGES_COLUMNS + schema->keys[i];
	return log;
}

static char *
put_hex(char *out, uint64 value, int digits)
{
	for (int i = digits - 1; i >= 0; i--, value >>= 4)
		out[i] = "0123456789abcdef"[value & 15];
	return out + digits;
}

void
changes_set_position(Datum text, int64 epoch, uint64 position)
{
	put_hex(put_hex(VARDATA(DatumGetPointer(text)), epoch, EPOCH_DIGITS) + 1, position,
			POSITION_DIGITS);
}

Datum
changes_position(int64 epoch, uint64 position)
{
	Datum text = CStringGetTextDatum(psprintf("%*s-%*s", EPOCH_DIGITS, "", POSITION_DIGITS, ""));

	changes_set_position(text, epoch, position);
	return text;
}
