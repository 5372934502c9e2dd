/*
 * config.c
 *		Reading one JSON object of a job's definition.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "base/config.h"
#include "base/text.h"

/* Enough for a setting on each column of the widest table; bounds the quadratic look-ups. */
#define MAX_ENTRIES 2000

typedef struct ConfigEntry
{
	char *key;
	JsonbValue value;
	bool read;
} ConfigEntry;

struct Config
{
	const char *path;
	List *entries;
	List *known_keys;

	/* For config_fill(), or NULL. */
	const char *schema;
	const char *table;
};

static bool
is_object(const JsonbValue *value)
{
	return value->type == jbvBinary && JsonContainerIsObject(value->val.binary.data);
}

bool
config_is_list(const JsonbValue *value)
{
	return value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data) &&
		   !JsonContainerIsScalar(value->val.binary.data);
}

static uint32
checked_size(const JsonbValue *container, const char *path)
{
	uint32 size = JsonContainerSize(container->val.binary.data);

	if (size > MAX_ENTRIES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("\"%s\" has %u entries", path, size),
				errhint("At most %d are allowed.", MAX_ENTRIES));
	return size;
}

static char *
string_of(const JsonbValue *value)
{
	return pnstrdup(value->val.string.val, value->val.string.len);
}

Config *
config_open_value(const JsonbValue *object, const char *path)
{
	Config *config = palloc0(sizeof(Config));
	JsonbIterator *iterator;
	JsonbValue key;

	if (!is_object(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" must be a JSON object", path),
				errhint("Write it as {\"key\": value, ...}."));
	checked_size(object, path);

	config->path = path;
	iterator = JsonbIteratorInit(object->val.binary.data);
	JsonbIteratorNext(&iterator, &key, true);
	while (JsonbIteratorNext(&iterator, &key, true) == WJB_KEY)
	{
		ConfigEntry *entry = palloc0(sizeof(ConfigEntry));

		entry->key = string_of(&key);
		JsonbIteratorNext(&iterator, &entry->value, true);
		config->entries = lappend(config->entries, entry);
	}
	return config;
}

JsonbValue *
config_parse_value(const char *json)
{
	JsonbValue *value = palloc(sizeof(JsonbValue));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet parser", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Datum parsed = DirectFunctionCall1(jsonb_in, CStringGetDatum(json));

	/* A job parses its sinks for each table, and the parser leaves many times their size behind. */
	MemoryContextSwitchTo(caller);
	JsonbToJsonbValue(DatumGetJsonbPCopy(parsed), value);
	MemoryContextDelete(scratch);
	return value;
}

Config *
config_parse(const char *json, const char *path)
{
	return config_open_value(config_parse_value(json), path);
}

List *
config_elements(const JsonbValue *value, const char *path)
{
	List *elements = NIL;
	uint32 size;

	if (!config_is_list(value))
		return list_make1(unconstify(JsonbValue *, value));
	size = checked_size(value, path);
	for (uint32 i = 0; i < size; i++)
		elements = lappend(elements, getIthJsonbValueFromContainer(value->val.binary.data, i));
	return elements;
}

List *
config_open_list(const JsonbValue *value, const char *path)
{
	List *configs = NIL;
	ListCell *cell;

	foreach(cell, config_elements(value, path))
		configs = lappend(
			configs, config_open_value(lfirst(cell),
									   config_is_list(value)
										   ? psprintf("%s[%d]", path, foreach_current_index(cell))
										   : path));
	return configs;
}

static void
override_entry(Config *config, const char *key, JsonbValue value)
{
	ConfigEntry *entry = palloc(sizeof(ConfigEntry));
	ListCell *cell;

	foreach(cell, config->entries)
	{
		if (pg_strcasecmp(((ConfigEntry *) lfirst(cell))->key, key) == 0)
			config->entries = foreach_delete_current(config->entries, cell);
	}
	*entry = (ConfigEntry){pstrdup(key), value};
	config->entries = lappend(config->entries, entry);
}

void
config_override(Config *config, const Config *overrides)
{
	ListCell *cell;

	config->path = overrides->path;
	foreach(cell, overrides->entries)
		override_entry(config, ((ConfigEntry *) lfirst(cell))->key,
					   ((ConfigEntry *) lfirst(cell))->value);
}

void
config_override_string(Config *config, const char *key, const char *text)
{
	override_entry(config, key,
				   (JsonbValue){jbvString, .val.string = {(int) strlen(text), pstrdup(text)}});
}

void
config_set_placeholders(Config *config, const char *schema, const char *table)
{
	config->schema = schema;
	config->table = table;
}

char *
config_fill(const Config *config, const char *text, char *(*escape)(const char *name))
{
	StringInfoData filled;

	if (text == NULL)
		return NULL;
	initStringInfo(&filled);
	while (*text != '\0')
	{
		bool is_table = pg_strncasecmp(text, "{table}", strlen("{table}")) == 0;
		const char *name = is_table ? config->table : config->schema;

		if (!is_table && pg_strncasecmp(text, "{schema}", strlen("{schema}")) != 0)
		{
			appendStringInfoChar(&filled, *text++);
			continue;
		}
		if (name == NULL)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" has {table} or {schema}, but the source has no \"tables\"",
					   config->path),
				errhint(
					"Write the name itself, or give the source's table in a list as \"tables\"."));
		appendStringInfoString(&filled, escape != NULL ? escape(name) : name);
		text = strchr(text, '}') + 1;
	}
	return filled.data;
}

char *
config_path(const Config *config, const char *key)
{
	return psprintf("%s.%s", config->path, key);
}

void
config_reject(const Config *config, const char *key, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for \"%s\"", config_path(config, key)), errdetail("%s", detail),
			hint != NULL ? errhint("%s", hint) : 0);
}

static List *
unread_keys(const Config *config)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, config->entries)
	{
		ConfigEntry *entry = lfirst(cell);

		if (!entry->read && entry->value.type != jbvNull)
			keys = lappend(keys, entry->key);
	}
	return keys;
}

void
config_missing(const Config *config, const char *key, const char *hint)
{
	const char *slip = text_nearest(key, unread_keys(config));

	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("missing key \"%s\"", config_path(config, key)),
			slip != NULL ? errhint("Perhaps you meant \"%s\" where you wrote \"%s\".", key, slip)
						 : errhint("%s", hint));
}

void
config_finish(Config *config)
{
	List *unknown = unread_keys(config);
	const char *nearest =
		unknown != NIL ? text_nearest(linitial(unknown), config->known_keys) : NULL;

	if (nearest != NULL && pg_strcasecmp(nearest, linitial(unknown)) == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("key \"%s\" appears twice", config_path(config, nearest)),
				errhint("Letter case does not tell keys apart.  Remove one."));
	if (unknown != NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown key \"%s\"", config_path(config, linitial(unknown))),
				errhint_nearest(linitial(unknown), config->known_keys, "keys"));
}

List *
config_keys(const Config *config)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, config->entries)
		keys = lappend(keys, ((ConfigEntry *) lfirst(cell))->key);
	return keys;
}

/* An exact match wins, so keys that are data may differ by case; a spare one stays unread. */
static ConfigEntry *
find_entry(const Config *config, const char *key)
{
	ConfigEntry *found = NULL;
	ListCell *cell;

	foreach(cell, config->entries)
	{
		ConfigEntry *entry = lfirst(cell);

		if (strcmp(entry->key, key) == 0 || (found == NULL && pg_strcasecmp(entry->key, key) == 0))
			found = entry;
	}
	return found != NULL && found->value.type != jbvNull ? found : NULL;
}

bool
config_has(const Config *config, const char *key)
{
	return find_entry(config, key) != NULL;
}

JsonbValue *
config_value(Config *config, const char *key)
{
	ConfigEntry *entry = find_entry(config, key);

	config->known_keys = list_append_unique_ptr(config->known_keys, unconstify(char *, key));
	if (entry == NULL)
		return NULL;
	entry->read = true;
	return &entry->value;
}

char *
config_string(Config *config, const char *key, const char *fallback)
{
	JsonbValue *value = config_value(config, key);
	char *text;

	if (value == NULL)
		return fallback != NULL ? pstrdup(fallback) : NULL;
	if (value->type != jbvString)
		config_reject(config, key, "It must be a string.", "Put it in double quotes.");
	text = string_of(value);
	if (text_trim(text)[0] == '\0')
		config_reject(config, key, "It is blank.", "Give it a value, or leave the key out.");
	return text;
}

char *
config_required_string(Config *config, const char *key)
{
	char *text = config_string(config, key, NULL);

	if (text == NULL)
		config_missing(config, key, "It has no default, so the definition must give it.");
	return text;
}

/* A string or number as text; NULL for any other value. */
static char *
scalar_text(const JsonbValue *value)
{
	if (value->type == jbvString)
		return string_of(value);
	if (value->type == jbvNumeric)
		return numeric_normalize(value->val.numeric);
	return NULL;
}

char *
config_scalar(Config *config, const char *key)
{
	JsonbValue *value = config_value(config, key);
	char *text = value != NULL ? scalar_text(value) : NULL;

	if (value != NULL && text == NULL)
		config_reject(config, key, "It must be a string or a number.", "Give one plain value.");
	return text;
}

bool
config_bool(Config *config, const char *key, bool fallback)
{
	JsonbValue *value = config_value(config, key);
	bool result;

	if (value == NULL)
		return fallback;
	if (value->type == jbvBool)
		return value->val.boolean;
	if (value->type != jbvString || !parse_bool(string_of(value), &result))
		config_reject(config, key, "It must be a boolean.", "Write true or false.");
	return result;
}

double
config_number(Config *config, const char *key, double fallback, double min, double max)
{
	JsonbValue *value = config_value(config, key);
	char *text;
	char *end = NULL;
	double number;

	if (value == NULL)
		return fallback;
	text = scalar_text(value);
	number = text != NULL ? strtod(text, &end) : NAN;
	if (isnan(number) || end == text || *end != '\0' || number < min || number > max)
		config_reject(config, key, psprintf("It must be a number from %.15g to %.15g.", min, max),
					  "Correct it, or leave the key out for the default.");
	return number;
}

int64
config_int(Config *config, const char *key, int64 fallback, int64 min, int64 max)
{
	double number = config_number(config, key, NAN, (double) min, (double) max);

	if (isnan(number))
		return fallback;
	if (number != rint(number))
		config_reject(config, key, "It must be a whole number.", "Leave out the fraction.");
	return FLOAT8_FITS_IN_INT64(number) ? (int64) number : max;
}

int64
config_parse_duration(const char *text)
{
	Datum interval = DirectFunctionCall3(interval_in, CStringGetDatum(text),
										 ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
	double seconds =
		DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), interval));

	if (!(seconds >= 0 && seconds <= 1000.0 * SECS_PER_YEAR))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("duration \"%s\" is out of range", text));
	return (int64) rint(seconds * USECS_PER_SEC);
}

static void
duration_context(void *path)
{
	errhint("Give a duration such as \"30s\" or \"1 hour\", of up to 1000 years.");
	errcontext("value of \"%s\"", (char *) path);
}

int64
config_duration(Config *config, const char *key, int64 fallback)
{
	char *text = config_scalar(config, key);
	ErrorContextCallback context = {error_context_stack, duration_context,
									config_path(config, key)};
	int64 duration;

	if (text == NULL)
		return fallback;
	error_context_stack = &context;
	duration = config_parse_duration(text);
	error_context_stack = context.previous;
	return duration;
}

int
config_choice(Config *config, const char *key, const char *const *choices, int fallback)
{
	char *text = config_string(config, key, NULL);
	List *valid = NIL;

	if (text == NULL)
		return fallback;
	for (int i = 0; choices[i] != NULL; i++)
	{
		if (pg_strcasecmp(text_trim(text), choices[i]) == 0)
			return i;
		valid = lappend(valid, unconstify(char *, choices[i]));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for \"%s\": \"%s\"", config_path(config, key), text),
			errhint_nearest(text, valid, "values"));
}

List *
config_names(Config *config, const char *key)
{
	static const char *const hint = "Write a list of names, such as [\"id\", \"region\"].";
	JsonbValue *value = config_value(config, key);
	List *names = NIL;
	uint32 size;

	if (value == NULL)
		return NIL;
	if (value->type == jbvString)
		return list_make1(config_string(config, key, NULL));
	if (!config_is_list(value) || (size = checked_size(value, config_path(config, key))) == 0)
		config_reject(config, key, "It must hold at least one name.", hint);

	for (uint32 i = 0; i < size; i++)
	{
		JsonbValue *element = getIthJsonbValueFromContainer(value->val.binary.data, i);
		char *name;

		if (element->type != jbvString || element->val.string.len == 0)
			config_reject(config, key, psprintf("Element %u is not a name.", i + 1), hint);
		name = string_of(element);
		if (text_is_among(name, names))
			config_reject(config, key, psprintf("\"%s\" appears twice.", name), "Name each once.");
		names = lappend(names, name);
	}
	return names;
}

Config *
config_object(Config *config, const char *key)
{
	JsonbValue *value = config_value(config, key);

	return value != NULL ? config_open_value(value, config_path(config, key)) : NULL;
}
