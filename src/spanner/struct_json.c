/*
 * struct_json.c
 *		Spanner's structs as JSON text.
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"
#include "miscadmin.h"

#include "spanner/parse.h"
#include "spanner/struct_json.h"

static bool
has_name(const SpannerField *fields, int nfields, const char *name)
{
	for (int i = 0; i < nfields; i++)
	{
		if (strcmp(fields[i].name, name) == 0)
			return true;
	}
	return false;
}

const SpannerType *
spanner_json_name_fields(const SpannerType *type)
{
	SpannerType *copy = palloc(sizeof(SpannerType));

	*copy = *type;
	if (type->element != NULL)
		copy->element = spanner_json_name_fields(type->element);
	copy->fields = palloc(sizeof(SpannerField) * type->nfields);
	for (int i = 0; i < type->nfields; i++)
	{
		const char *name = type->fields[i].name;

		CHECK_FOR_INTERRUPTS();
		if (name[0] == '\0' || has_name(type->fields, i, name))
		{
			do
				name = psprintf("%s_%d", name, i + 1);
			while (has_name(type->fields, type->nfields, name));
		}
		copy->fields[i] = (SpannerField){name, spanner_json_name_fields(type->fields[i].type)};
	}
	return copy;
}

/* escape_json() would stop at a NUL. */
static void
append_string(StringInfo out, Wire text)
{
	appendStringInfoChar(out, '"');
	for (; text.at < text.end; text.at++)
	{
		if ((uint8) *text.at < ' ' || *text.at == '"' || *text.at == '\\')
			appendStringInfo(out, "\\u%04x", *text.at);
		else
			appendStringInfoCharMacro(out, *text.at);
	}
	appendStringInfoChar(out, '"');
}

static bool
append_float(StringInfo out, const SpannerType *type, const SpannerValue *value)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];
	double number;

	if (!spanner_parse_float(value, &number))
		return false;
	if (type->code == SPANNER_FLOAT32)
		float_to_shortest_decimal_buf((float) number, text);
	else
		double_to_shortest_decimal_buf(number, text);
	appendStringInfo(out, isfinite(number) ? "%s" : "\"%s\"", text);
	return true;
}

static bool
append_list(StringInfo out, const SpannerType *type, Wire elements)
{
	bool is_struct = type->code == SPANNER_STRUCT;
	SpannerValue element;
	int count = 0;

	appendStringInfoChar(out, is_struct ? '{' : '[');
	for (; wire_next_value(&elements, WIRE_LIST_ELEMENT, &element); count++)
	{
		CHECK_FOR_INTERRUPTS();
		if (count > 0)
			appendStringInfoChar(out, ',');
		if (is_struct)
		{
			if (count == type->nfields)
				return false;
			append_string(out, wire_of(type->fields[count].name, strlen(type->fields[count].name)));
			appendStringInfoChar(out, ':');
		}
		if (!spanner_json_append(out, is_struct ? type->fields[count].type : type->element,
								 &element))
			return false;
	}
	appendStringInfoChar(out, is_struct ? '}' : ']');
	return !is_struct || count == type->nfields;
}

/* The type's depth bounds the recursion. */
bool
spanner_json_append(StringInfo out, const SpannerType *type, const SpannerValue *value)
{
	if (value->kind == VALUE_NULL)
	{
		appendStringInfoString(out, "null");
		return true;
	}
	switch (type->code)
	{
		case SPANNER_ARRAY:
		case SPANNER_STRUCT:
			return value->kind == VALUE_LIST && append_list(out, type, value->body);
		case SPANNER_FLOAT32:
		case SPANNER_FLOAT64:
			return append_float(out, type, value);
		case SPANNER_BOOL:
			if (value->kind != VALUE_BOOL)
				return false;
			appendStringInfoString(out, wire_integer(value->body) != 0 ? "true" : "false");
			return true;
		case SPANNER_INT64:
		case SPANNER_ENUM:
		case SPANNER_NUMERIC:
		case SPANNER_JSON:
			if (wire_equals(value->body, "NaN"))
				append_string(out, value->body);
			else
				appendBinaryStringInfo(out, value->body.at, (int) wire_size(value->body));
			return value->kind == VALUE_STRING;
		default:
			append_string(out, value->body);
			return value->kind == VALUE_STRING;
	}
}
