/*
 * type.c
 *		Spanner's types, as a result's metadata gives them.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "spanner/type.h"

/* Both are several times what Spanner allows. */
#define MAX_FIELDS 4096
#define MAX_ROW_TYPE_BYTES (1024 * 1024)

#define STRUCT_FIELD WIRE_BYTES(1)
#define FIELD_NAME WIRE_BYTES(1)
#define FIELD_TYPE WIRE_BYTES(2)
#define TYPE_CODE WIRE_VARINT(1)
#define TYPE_ELEMENT WIRE_BYTES(2)
#define TYPE_STRUCT WIRE_BYTES(3)
#define TYPE_ANNOTATION WIRE_VARINT(4)

static void read_fields(SpannerType *type, Wire message, int depth);

/* The field's body, which is empty if the field is absent. */
static Wire
member(Wire message, uint64 tag)
{
	Wire body;

	return wire_find(&message, tag, &body) ? body : wire_of(message.end, 0);
}

static int
enum_member(Wire message, uint64 tag)
{
	Wire body = member(message, tag);

	return wire_size(body) > 0 ? (int) (wire_integer(body) & PG_INT32_MAX) : 0;
}

static const SpannerType *
read_type(Wire message, int depth)
{
	SpannerType *type = palloc0(sizeof(SpannerType));

	if (depth >= WIRE_MAX_DEPTH)
		wire_malformed("A type is nested too deeply.");
	type->code = enum_member(message, TYPE_CODE);
	type->annotation = enum_member(message, TYPE_ANNOTATION);
	if (type->code == SPANNER_ARRAY)
		type->element = read_type(member(message, TYPE_ELEMENT), depth + 1);
	else if (type->code == SPANNER_STRUCT)
		read_fields(type, member(message, TYPE_STRUCT), depth + 1);
	return type;
}

static void
read_fields(SpannerType *type, Wire message, int depth)
{
	Wire rest = message;
	Wire field;

	while (wire_find(&rest, STRUCT_FIELD, &field))
		type->nfields++;
	if (type->nfields > MAX_FIELDS)
		wire_malformed("A type has too many fields.");

	type->fields = palloc(sizeof(SpannerField) * type->nfields);
	for (int i = 0; wire_find(&message, STRUCT_FIELD, &field); i++)
	{
		Wire name = member(field, FIELD_NAME);

		if (!pg_verify_mbstr(PG_UTF8, name.at, (int) wire_size(name), true))
			wire_malformed("A column's name is not UTF-8.");
		type->fields[i].name = pnstrdup(name.at, wire_size(name));
		type->fields[i].type = read_type(member(field, FIELD_TYPE), depth);
	}
}

const SpannerType *
spanner_type_read_struct(Wire message)
{
	SpannerType *type = palloc0(sizeof(SpannerType));

	if (wire_size(message) > MAX_ROW_TYPE_BYTES)
		wire_malformed("The description of the columns is too long.");
	type->code = SPANNER_STRUCT;
	read_fields(type, message, 0);
	return type;
}

bool
spanner_type_equal(const SpannerType *a, const SpannerType *b)
{
	if (a->code != b->code || a->annotation != b->annotation || a->nfields != b->nfields)
		return false;
	for (int i = 0; i < a->nfields; i++)
	{
		if (!spanner_type_equal(a->fields[i].type, b->fields[i].type))
			return false;
	}
	return a->code != SPANNER_ARRAY || spanner_type_equal(a->element, b->element);
}
