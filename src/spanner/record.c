/*
 * record.c
 *		Reading the JSON of a change stream's records in place.
 */
#include "postgres.h"

#include <math.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "format/proto_wire.h"
#include "spanner/parse.h"
#include "spanner/record.h"

#define WHOLE_SECONDS (sizeof("2000-01-01T00:00:00") - 1)
#define YEAR_DIGITS 4
#define UTC_OFFSET "+00:00"

pg_noreturn static void
raise_malformed(void)
{
	wire_malformed("A change record is not well-formed JSON.");
}

static inline bool
is_separator(char character)
{
	return (uint8) character <= ' ' || character == ',' || character == ':';
}

/* From an opening quote to the closing one. */
static const char *
skip_string(const char *next, const char *end)
{
	for (next++; next < end; next++)
	{
		if (*next == '"')
			return next;
		next += *next == '\\';
	}
	raise_malformed();
}

bool
record_next_element(Wire *contents, Wire *element)
{
	const char *next = contents->at;
	int depth = 0;

	while (next < contents->end && is_separator(*next))
		next++;
	element->at = next;
	for (; next < contents->end && (depth > 0 || !is_separator(*next)); next++)
	{
		if (*next == '"')
			next = skip_string(next, contents->end);
		else
			depth += (*next == '[' || *next == '{') - (*next == ']' || *next == '}');
	}
	if (depth != 0)
		raise_malformed();
	contents->at = element->end = next;
	return wire_size(*element) > 0;
}

bool
record_next_member(Wire *contents, Wire *name, Wire *value)
{
	if (!record_next_element(contents, name))
		return false;
	if (!record_next_element(contents, value))
		raise_malformed();
	*name = record_text(*name);
	return true;
}

Wire
record_contents(Wire json)
{
	if (wire_size(json) == 0 || wire_equals(json, "null"))
		return wire_of(json.at, 0);
	if (wire_size(json) < 2 || (*json.at != '[' && *json.at != '{'))
		raise_malformed();
	return (Wire){json.at + 1, json.end - 1};
}

Wire
record_member(Wire object, const char *name)
{
	Wire contents = record_contents(object);
	Wire found;
	Wire value;

	while (record_next_member(&contents, &found, &value))
	{
		if (wire_equals(found, name))
			return value;
	}
	return wire_of(object.at, 0);
}

/* Reads the likes of \u00e9. */
static pg_wchar
take_code_unit(Wire *text)
{
	uint8 bytes[2];

	if (wire_size(*text) < 6 || text->at[0] != '\\' || text->at[1] != 'u' ||
		hex_decode(text->at + 2, 4, (char *) bytes) != sizeof(bytes))
		raise_malformed();
	text->at += 6;
	return bytes[0] << 8 | bytes[1];
}

/* Returns the number of bytes written. */
static int
take_escape(Wire *text, char *out)
{
	static const char escapes[] = "\"\\/bfnrt";
	const char *escape =
		wire_size(*text) > 1 ? memchr(escapes, text->at[1], sizeof(escapes) - 1) : NULL;
	pg_wchar character;

	if (escape != NULL)
	{
		*out = "\"\\/\b\f\n\r\t"[escape - escapes];
		text->at += 2;
		return 1;
	}
	character = take_code_unit(text);
	if (is_utf16_surrogate_first(character))
		character = surrogate_pair_to_codepoint(character, take_code_unit(text));
	return pg_utf_mblen(unicode_to_utf8(character, (unsigned char *) out));
}

Wire
record_text(Wire json)
{
	Wire text;
	char *bytes;
	size_t size = 0;

	if (wire_size(json) < 2 || *json.at != '"')
		return json;
	text = (Wire){json.at + 1, json.end - 1};
	if (memchr(text.at, '\\', wire_size(text)) == NULL)
		return text;

	bytes = palloc(wire_size(text));
	while (text.at < text.end)
	{
		if (*text.at == '\\')
			size += take_escape(&text, bytes + size);
		else
			bytes[size++] = *text.at++;
	}
	return wire_of(bytes, size);
}

/* A query's timestamps end in Z. */
static Wire
with_zone_letter(Wire text)
{
	int length = (int) wire_size(text) - (int) strlen(UTC_OFFSET);
	char *lettered;

	if (length < 0 || !wire_equals((Wire){text.at + length, text.end}, UTC_OFFSET))
		return text;
	lettered = psprintf("%.*sZ", length, text.at);
	return wire_of(lettered, strlen(lettered));
}

/* Google's emulator leaves out the zeros before an early year. */
static Wire
with_whole_year(Wire text)
{
	const char *dash = memchr(text.at, '-', Min(wire_size(text), YEAR_DIGITS));
	char *padded;

	if (dash == NULL || dash == text.at)
		return text;
	padded = psprintf("%.*s%.*s", (int) (YEAR_DIGITS - (dash - text.at)), "000",
					  (int) wire_size(text), text.at);
	return wire_of(padded, strlen(padded));
}

TimestampTz
record_time(Wire json)
{
	TimestampTz time;
	int nanos;

	if (!spanner_parse_timestamp(with_zone_letter(record_text(json)), &time, &nanos))
		wire_malformed("A change record lacks its timestamp.");
	return time;
}

/* strtod() also knows the names of the numbers that are not finite. */
static SpannerValue
number_value(Wire text)
{
	char *digits = pnstrdup(text.at, wire_size(text));
	char *end;
	double number = strtod(digits, &end);
	uint64 *bits = palloc(sizeof(uint64));

	if (end == digits || *end != '\0')
		wire_malformed("A change record has something other than a number in a column of them.");
	memcpy(bits, &number, sizeof(number));
#ifdef WORDS_BIGENDIAN
	*bits = pg_bswap64(*bits);
#endif
	return (SpannerValue){VALUE_NUMBER, wire_of(bits, sizeof(uint64))};
}

static void
append_element(StringInfo list, SpannerValue value)
{
	char header[PROTO_HEADER_ROOM];
	char *end = proto_put_varint(header, value.kind);
	int size = (int) wire_size(value.body);

	if (value.kind == VALUE_STRING)
		end = proto_put_varint(end, size);
	proto_append_header(list, WIRE_LIST_ELEMENT >> 3, (int) (end - header) + size);
	appendBinaryStringInfo(list, header, (int) (end - header));
	appendBinaryStringInfo(list, value.body.at, size);
}

static SpannerValue
list_value(Wire json, const SpannerType *element_type)
{
	Wire contents = record_contents(json);
	Wire element;
	StringInfoData list;

	initStringInfo(&list);
	while (record_next_element(&contents, &element))
		append_element(&list, record_value(element, element_type));
	return (SpannerValue){VALUE_LIST, wire_of(list.data, list.len)};
}

/* Numbers and booleans may come bare or as strings. */
SpannerValue
record_value(Wire json, const SpannerType *type)
{
	Wire text;

	if (wire_equals(json, "null"))
		return (SpannerValue){VALUE_NULL, wire_of("", 1)};
	text = record_text(json);
	if (type->code == SPANNER_ARRAY)
		return list_value(text, type->element);
	if (type->code == SPANNER_FLOAT32 || type->code == SPANNER_FLOAT64)
		return number_value(text);
	if (type->code == SPANNER_BOOL && (wire_equals(text, "true") || wire_equals(text, "false")))
		return (SpannerValue){VALUE_BOOL, wire_of(*text.at == 't' ? "\1" : "", 1)};
	if (type->code == SPANNER_TIMESTAMP)
		text = with_whole_year(with_zone_letter(text));
	return (SpannerValue){VALUE_STRING, text};
}

bool
record_is_doubtful(const SpannerValue *recorded, const SpannerType *type)
{
	Wire elements = recorded->body;
	SpannerValue element;

	if (recorded->kind == VALUE_NULL)
		return type->code == SPANNER_FLOAT32 || type->code == SPANNER_FLOAT64;
	while (recorded->kind == VALUE_LIST && wire_next_value(&elements, WIRE_LIST_ELEMENT, &element))
	{
		if (record_is_doubtful(&element, type->element))
			return true;
	}
	return type->code == SPANNER_TIMESTAMP && wire_size(recorded->body) == WHOLE_SECONDS + 1;
}

bool
record_stands_for(const SpannerValue *recorded, const SpannerValue *exact, const SpannerType *type)
{
	double number;

	if (!record_is_doubtful(recorded, type) || exact->kind == VALUE_NULL)
		return false;
	if (recorded->kind == VALUE_NULL)
		return spanner_parse_float(exact, &number) && !isfinite(number);
	return recorded->kind == VALUE_LIST ||
		   (wire_size(exact->body) > WHOLE_SECONDS &&
			memcmp(recorded->body.at, exact->body.at, WHOLE_SECONDS) == 0);
}
