/* A PKCS#11 library that passes each call on to the library at MODULE. A signature with a revision key takes 50 ms more. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* These are from PKCS#11 2.40. The first two are places in CK_FUNCTION_LIST. */
enum { GET_ATTRIBUTE_VALUE = 24, SIGN_INIT = 42, FUNCTIONS = 68, CKA_LABEL = 3, CKR_GENERAL_ERROR = 5 };

typedef unsigned long number;

struct attribute {
    number type;
    void *value;
    number length;
};

struct function_list {
    unsigned char version[2];
    void *functions[FUNCTIONS];
};

static struct function_list *real;
static struct function_list slowed;

/* Each signature begins with one call of this, which is the only one that names the key. */
static number sign_init(number session, void *mechanism, number key) {
    number (*get_attributes)(number, number, struct attribute *, number) = real->functions[GET_ATTRIBUTE_VALUE];
    number (*begin)(number, void *, number) = real->functions[SIGN_INIT];
    char text[128] = {0};
    struct attribute label = {CKA_LABEL, text, sizeof text - 1};
    if (get_attributes(session, key, &label, 1) == 0 && strstr(text, "revision")) {
        usleep(50000);
    }
    return begin(session, mechanism, key);
}

number C_GetFunctionList(struct function_list **list) {
    void *module = dlopen(MODULE, RTLD_NOW);
    number (*get_list)(struct function_list **) = module ? dlsym(module, "C_GetFunctionList") : NULL;
    if (!get_list || get_list(&real) != 0) {
        return CKR_GENERAL_ERROR;
    }
    slowed = *real;
    slowed.functions[SIGN_INIT] = sign_init;
    *list = &slowed;
    return 0;
}
