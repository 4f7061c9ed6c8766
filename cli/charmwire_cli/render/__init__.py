"""How ctl shows and follows a model. The controller works out what there is to say."""
