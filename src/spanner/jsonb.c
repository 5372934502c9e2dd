/*
 * jsonb.c
 *		Ordinary JSON documents as jsonb, at a fraction of jsonb_in()'s cost.
 *
 * jsonb_in() copies strings a byte at a time and calls qsort() for each object.  Here a string is
 * used where it lies, and each key is put in its place as it comes.  PostgreSQL lays out the
 *result.
 */
#include "postgres.h"

#include "utils/jsonb.h"

#include "spanner/jsonb.h"
#include "spanner/parse.h"

#define MAX_DEPTH 32
#define MAX_PAIRS 128 /* placing a key takes linear time */
#define FIRST_CAPACITY 8

static bool read_value(Wire *text, JsonbValue *value, int depth);

/* The next character that is not white space, which stays unread; or NUL at the end. */
static inline char
peek(Wire *text)
{
	for (; text->at < text->end; text->at++)
	{
		char next = *text->at;

		if (next > ' ' || (next != ' ' && next != '\n' && next != '\t' && next != '\r'))
			return next;
	}
	return '\0';
}

static inline bool
take(Wire *text, char expected)
{
	if (peek(text) != expected)
		return false;
	text->at++;
	return true;
}

static bool
take_word(Wire *text, const char *word)
{
	size_t length = strlen(word);

	if (wire_size(*text) < length || memcmp(text->at, word, length) != 0)
		return false;
	text->at += length;
	return true;
}

static bool
unescape(JsonbValue *value)
{
	static const char escapes[] = "\"\\/bfnrt";
	const char *from = value->val.string.val;
	const char *end = from + value->val.string.len;
	char *to = value->val.string.val = palloc(value->val.string.len);

	for (; from < end; from++)
	{
		const char *escape = *from == '\\' ? strchr(escapes, from[1]) : NULL;

		if (*from == '\\' && (escape == NULL || *++from == '\0'))
			return false;
		*to++ = escape != NULL ? "\"\\/\b\f\n\r\t"[escape - escapes] : *from;
	}
	value->val.string.len = (int) (to - value->val.string.val);
	return true;
}

static inline bool
read_string(Wire *text, JsonbValue *value)
{
	const char *next;
	bool has_escape = false;

	if (!take(text, '"'))
		return false;
	for (next = text->at; next < text->end && *next != '"'; next++)
	{
		if (unlikely((uint8) *next < ' '))
			return false;
		if (unlikely(*next == '\\'))
		{
			has_escape = true;
			next += next + 1 < text->end;
		}
	}
	if (next == text->end)
		return false;

	value->type = jbvString;
	value->val.string.val = unconstify(char *, text->at);
	value->val.string.len = (int) (next - text->at);
	text->at = next + 1;
	return !has_escape || unescape(value);
}

static inline size_t
skip_digits(Wire *text)
{
	const char *start = text->at;

	while (text->at < text->end && *text->at >= '0' && *text->at <= '9')
		text->at++;
	return text->at - start;
}

/* An exponent is left unread, and so to jsonb_in(). */
static bool
read_number(Wire *text, JsonbValue *value)
{
	const char *start = text->at;
	const char *first = start + take_word(text, "-");
	size_t whole = skip_digits(text);
	Datum number;

	if (whole == 0 || (whole > 1 && *first == '0') ||
		(take_word(text, ".") && skip_digits(text) == 0) ||
		!spanner_parse_numeric((Wire){start, text->at}, false, &number))
		return false;
	value->type = jbvNumeric;
	value->val.numeric = (Numeric) DatumGetPointer(number);
	return true;
}

/* Room for one more than `count` items, where the capacity is implied by the count. */
static inline void *
make_room(void *items, int count, size_t size)
{
	if (count == 0)
		return palloc(FIRST_CAPACITY * size);
	if (count >= FIRST_CAPACITY && (count & (count - 1)) == 0)
		return repalloc(items, (size_t) 2 * count * size);
	return items;
}

static bool
read_array(Wire *text, JsonbValue *array, int depth)
{
	*array = (JsonbValue){.type = jbvArray};
	if (take(text, ']'))
		return true;
	do
	{
		int count = array->val.array.nElems++;

		array->val.array.elems = make_room(array->val.array.elems, count, sizeof(JsonbValue));
		if (!read_value(text, &array->val.array.elems[count], depth))
			return false;
	} while (take(text, ','));
	return take(text, ']');
}

/* jsonb's order: by length, and then by bytes. */
static inline int
compare_keys(const JsonbValue *a, const JsonbValue *b)
{
	int order = a->val.string.len - b->val.string.len;

	return order != 0 ? order : memcmp(a->val.string.val, b->val.string.val, a->val.string.len);
}

static bool
read_object(Wire *text, JsonbValue *object, int depth)
{
	*object = (JsonbValue){.type = jbvObject};
	if (take(text, '}'))
		return true;
	do
	{
		int place = object->val.object.nPairs++;
		JsonbPair *pairs = make_room(object->val.object.pairs, place, sizeof(JsonbPair));
		JsonbValue key;
		int order = 1;

		object->val.object.pairs = pairs;
		if (place == MAX_PAIRS || !read_string(text, &key) || !take(text, ':'))
			return false;
		for (; place > 0 && (order = compare_keys(&key, &pairs[place - 1].key)) < 0; place--)
			pairs[place] = pairs[place - 1];
		pairs[place].key = key;
		if (order == 0 || !read_value(text, &pairs[place].value, depth))
			return false;
	} while (take(text, ','));
	return take(text, '}');
}

static bool
read_value(Wire *text, JsonbValue *value, int depth)
{
	char first = peek(text);

	switch (first)
	{
		case '"':
			return read_string(text, value);
		case '{':
			return depth < MAX_DEPTH && take(text, '{') && read_object(text, value, depth + 1);
		case '[':
			return depth < MAX_DEPTH && take(text, '[') && read_array(text, value, depth + 1);
		case 't':
		case 'f':
			*value = (JsonbValue){.type = jbvBool, .val.boolean = first == 't'};
			return take_word(text, first == 't' ? "true" : "false");
		case 'n':
			value->type = jbvNull;
			return take_word(text, "null");
		default:
			return read_number(text, value);
	}
}

bool
spanner_parse_jsonb(Wire text, Datum *result)
{
	JsonbValue document;

	if (!read_value(&text, &document, 0) || peek(&text) != '\0')
		return false;
	*result = JsonbPGetDatum(JsonbValueToJsonb(&document));
	return true;
}
